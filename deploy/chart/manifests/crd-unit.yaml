# The Unit API. Its group, version and `unit` and `job` fields are kube-systemd's.
#
# Each object in the spec preserves unknown fields: pruning would turn a typo into a different,
# valid Unit. policy-fields.yaml refuses them instead, and so does the node.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: units.core.systemd.warmmetal.tech
  labels:
    app.kubernetes.io/part-of: bootunit
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: core.systemd.warmmetal.tech
  scope: Cluster
  names:
    kind: Unit
    listKind: UnitList
    plural: units
    singular: unit
    categories: [bootunit]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: .status.ready}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.status=="True")].type'}
        - {name: HostUnit, type: string, jsonPath: .spec.unit.path}
        - {name: Job, type: string, jsonPath: .spec.job.name}
        - {name: Applied, type: date, jsonPath: .status.execTimestamp}
        - {name: Error, type: string, jsonPath: .status.error}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Required, type: boolean, jsonPath: .spec.required, priority: 1}
        - {name: MaxParallel, type: string, jsonPath: .spec.rollout.maxParallel, priority: 1}
        - {name: Paused, type: boolean, jsonPath: .spec.paused, priority: 1}
        - {name: Selector, type: string, jsonPath: .spec.nodeLabelSelector, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A Unit is a piece of node configuration that bootunit applies at each boot, before
            kubelet, and again when it is edited. Whoever may write a Unit is root on the nodes.
          required: [spec]
          # Nodes write the status, and whoever chooses lastGoodSpec is root on those that boot it. The
          # comparison goes by the schema of its left side, which therefore must know every field.
          # With dyn() on both sides, Kubernetes 1.30 can't estimate its cost, and refuses the CRD.
          x-kubernetes-validations:
            - rule: >-
                !has(self.status) || !has(self.status.lastGoodSpec)
                || (has(oldSelf.status) && has(oldSelf.status.lastGoodSpec) && self.status.lastGoodSpec == oldSelf.status.lastGoodSpec)
                || (!(has(self.spec.paused) && self.spec.paused) && !(has(self.spec.rollout) && has(self.spec.rollout.only))
                && self.status.lastGoodSpec == dyn(self.spec))
              message: status.lastGoodSpec may be set only to the current spec, and not while that is paused or has rollout.only
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              description: >-
                What to apply, in this order: files, kernel modules, sysctls, the systemd unit, the
                Job. At least one is needed. When the Unit is deleted or no longer selects a node,
                what it replaced there comes back.
              x-kubernetes-validations:
                - rule: >-
                    (has(self.unit) && has(self.unit.path) && self.unit.path != '')
                    || (has(self.job) && has(self.job.name) && self.job.name != '')
                    || (has(self.files) && size(self.files) > 0)
                    || (has(self.kernelModules) && size(self.kernelModules) > 0)
                    || (has(self.sysctl) && size(self.sysctl) > 0)
                    || (has(self.sysfs) && size(self.sysfs) > 0)
                  message: a Unit needs at least one of unit, job, files, kernelModules, sysctl and sysfs
                - rule: >-
                    !has(self.scope) || self.scope != 'User'
                    || ((!has(self.kernelModules) || size(self.kernelModules) == 0) && (!has(self.sysctl) || size(self.sysctl) == 0)
                    && (!has(self.sysfs) || size(self.sysfs) == 0))
                  message: kernelModules, sysctl and sysfs need root, so they cannot have scope User
                - rule: "!has(self.scope) || self.scope != 'User' || !has(self.labelNode) || !self.labelNode"
                  message: labelNode needs kubelet's certificate, so it cannot have scope User
                - rule: >-
                    !has(self.unit) || !has(self.unit.path) || self.unit.path == ''
                    || (has(self.scope) && self.scope == 'User'
                    ? self.unit.path.matches('/systemd/+user/+[^/]+/*$')
                    : self.unit.path.matches('^/+(etc|run|(usr/+(local/+)?)?lib)/+systemd/+system/+[^/]+/*$'))
                  fieldPath: .unit.path
                  message: >-
                    must lie in one of systemd's unit directories: /etc/systemd/system, say, or a
                    systemd/user directory for scope User
              properties:
                unit:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: >-
                    A systemd unit to start, once for each boot and revision. One that is already
                    running is restarted only if its files changed.
                  x-kubernetes-validations:
                    - rule: >-
                        (has(self.path) && self.path != '')
                        || ((!has(self.definition) || self.definition == '') && (!has(self.config) || size(self.config) == 0)
                        && (!has(self.mask) || !self.mask) && !has(self.onChange))
                      message: needs a path, which names the systemd unit
                    - rule: "!has(self.mask) || !self.mask || !has(self.definition) || self.definition == ''"
                      message: a masked unit cannot have a definition
                  properties:
                    path:
                      type: string
                      maxLength: 4096
                      description: >-
                        The unit file's absolute path, in one of systemd's unit directories, such as
                        /etc/systemd/system/mirror.service. Its last component is the unit's name.
                        A template (name@.service) is laid and not started.
                      x-kubernetes-validations:
                        - rule: "self == '' || (self.startsWith('/') && !self.contains('/../') && !self.contains('/./'))"
                          message: must be absolute, with no . or .. component
                        - rule: >-
                            self == '' || self.matches(r'/[\w:.\\-][\w:.@\\-]*[.](service|socket|timer|mount|automount|path|target|slice|swap)/*$')
                          message: must end in a systemd unit's name, such as mirror.service
                        - rule: "!self.matches('/bootunit(-replay|-required|-watch)?[.]service/*$')"
                          message: is one of bootunit's own files
                    definition:
                      type: string
                      description: The text of the unit file. Without it, the host's own unit is used.
                    config:
                      type: object
                      maxProperties: 1024
                      additionalProperties: {type: string}
                      description: >-
                        Files that the unit reads, as absolute path to text. Each keeps the mode
                        and owner of a file that it replaces, and a new one has mode 0644. For
                        another mode, owner or source, use `files`.
                      x-kubernetes-validations:
                        - rule: "self.all(p, p.startsWith('/') && !(p + '/').contains('/../') && !(p + '/').contains('/./'))"
                          message: each path must be absolute, with no . or .. component
                        - rule: "self.all(p, !(p + '/').matches('^/+((proc|sys|dev)/|$)'))"
                          message: each path must name a file outside /proc, /sys and /dev
                        - rule: "self.all(p, !p.matches('^/(etc|run|(usr/)?(lib|bin)|var/lib(/minikube)?)/bootunit(/|$)'))"
                          message: no path may be one of bootunit's own files
                    onChange:
                      type: string
                      enum: [Restart, Reload, None]
                      description: What to do to the running unit when this Unit's files change. The default is Restart.
                    mask:
                      type: boolean
                      description: Stops the unit and keeps it off, until this Unit goes.
                job:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: >-
                    An existing Job, of which each node runs its own copy once a boot. The Unit is
                    Pending until the copy completes, and kubelet never waits for it. Allow it first,
                    with `bootunit allow-job NAMESPACE/NAME`.
                  x-kubernetes-validations:
                    - rule: "!has(self.kind) || self.kind in ['', 'Job']"
                      message: kind must be Job
                    - rule: >-
                        (has(self.name) && self.name != '')
                        || ((!has(self.kind) || self.kind == '') && (!has(self.__namespace__) || self.__namespace__ == ''))
                      message: the Job needs a name
                  properties:
                    kind: {type: string, maxLength: 253, description: "Job, if given."}
                    namespace: {type: string, maxLength: 63, description: "The Job's namespace. The default is `default`."}
                    name: {type: string, maxLength: 253, description: "The Job's name."}
                    apiVersion: {type: string, description: "Ignored; accepted for kube-systemd's objects."}
                    fieldPath: {type: string, description: "Ignored; accepted for kube-systemd's objects."}
                    resourceVersion: {type: string, description: "Ignored; accepted for kube-systemd's objects."}
                    uid: {type: string, description: "Ignored; accepted for kube-systemd's objects."}
                files:
                  type: array
                  maxItems: 1024
                  description: >-
                    Files, links and directories to lay down, all or none. Each has exactly one of
                    content, contentBase64, secretKeyRef, configMapKeyRef, url, symlink, directory and absent.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    required: [path]
                    x-kubernetes-validations:
                      - rule: >-
                          [has(self.content), has(self.contentBase64), has(self.secretKeyRef), has(self.configMapKeyRef),
                          has(self.url), has(self.symlink), has(self.directory) && self.directory,
                          has(self.absent) && self.absent].exists_one(given, given)
                        message: needs exactly one of content, contentBase64, secretKeyRef, configMapKeyRef, url, symlink, directory and absent
                      - rule: >-
                          !has(self.strategy) || self.strategy == 'Replace'
                          || !(has(self.symlink) || (has(self.directory) && self.directory))
                        message: a symlink or a directory cannot be merged or appended to
                      - rule: "!has(self.url) || !has(self.strategy) || self.strategy == 'Replace'"
                        message: a file from a url cannot be merged or appended
                      - rule: >-
                          !(has(self.absent) && self.absent) || !(has(self.mode) || has(self.owner) || has(self.group)
                          || (has(self.strategy) && self.strategy != 'Replace'))
                        message: an absent file has no strategy, mode, owner or group
                      - rule: "!has(self.lists) || (has(self.strategy) && self.strategy != 'Replace' && self.strategy != 'Append')"
                        message: lists needs the strategy MergeJson, MergeToml or MergeYaml
                      - rule: has(self.url) == has(self.sha256)
                        message: url and sha256 go together
                      - rule: "!has(self.symlink) || !has(self.mode)"
                        message: a symlink has no mode
                    properties:
                      path:
                        type: string
                        maxLength: 4096
                        description: >-
                          An absolute path with no . or .. component, outside /proc, /sys, /dev and
                          bootunit's own files. Missing parent directories are made.
                        x-kubernetes-validations:
                          - rule: >-
                              self.startsWith('/') && !self.contains('/../') && !self.contains('/./')
                              && !self.endsWith('/..') && !self.endsWith('/.')
                            message: must be absolute, with no . or .. component
                          - rule: >-
                              !(self in ['/', '/proc', '/sys', '/dev'])
                              && !self.startsWith('/proc/') && !self.startsWith('/sys/') && !self.startsWith('/dev/')
                            message: must name a file outside /proc, /sys and /dev
                          - rule: >-
                              !(self in ['/etc/bootunit', '/run/bootunit', '/var/lib/bootunit', '/usr/bin/bootunit'])
                              && !self.startsWith('/etc/bootunit/') && !self.startsWith('/run/bootunit/')
                              && !self.startsWith('/usr/lib/bootunit/') && !self.startsWith('/var/lib/bootunit/')
                              && !self.startsWith('/var/lib/minikube/bootunit/')
                            message: is one of bootunit's own files
                      content:
                        type: string
                        description: The file's text, written byte for byte.
                      contentBase64:
                        type: string
                        pattern: '^[A-Za-z0-9+/=\s]*$'
                        description: The file's bytes, in base64.
                      secretKeyRef:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [name, key]
                        description: >-
                          Takes the content from a Secret in the namespace bootunit-system, and follows
                          its changes. Every node can read that Secret, selected or not.
                        properties:
                          name: {type: string, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$', description: "The Secret's name."}
                          key: {type: string, pattern: '^([\w.-]|[$][(]\w+[)])+$', description: "The key in its data."}
                      configMapKeyRef:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [name, key]
                        description: Takes the content from a ConfigMap in the namespace bootunit-system, and follows its changes.
                        properties:
                          name: {type: string, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$', description: "The ConfigMap's name."}
                          key: {type: string, pattern: '^([\w.-]|[$][(]\w+[)])+$', description: "The key in its data or binaryData."}
                      url:
                        type: string
                        pattern: '^https?://[^\s/]\S*$'
                        description: >-
                          Takes the content from a web server, up to 1 GiB. Each node fetches it once, and
                          keeps it for later boots. The Unit is Pending meanwhile.
                      sha256:
                        type: string
                        pattern: '^[0-9A-Fa-f]{64}$'
                        description: The SHA-256 of what the url serves, as sha256sum prints it.
                      symlink:
                        type: string
                        minLength: 1
                        description: Makes the path a symbolic link to this target.
                      directory:
                        type: boolean
                        description: Makes the path a directory.
                      absent:
                        type: boolean
                        description: Takes the node's file or link at the path away, until the Unit goes.
                      lists:
                        type: string
                        enum: [Replace, Add]
                        description: >-
                          What a merge does with a list that the file has too. Replace (the default)
                          puts ours in its place. Add adds the items that it lacks.
                      strategy:
                        type: string
                        enum: [Replace, MergeJson, MergeToml, MergeYaml, Append]
                        description: >-
                          Replace (the default) owns the whole file. MergeJson, MergeToml and MergeYaml
                          merge the content's keys into the file's, as in RFC 7386. Append adds the
                          content's lines, once. These share the file with its other writers: removal
                          takes out only what they put in.
                      mode:
                        x-kubernetes-int-or-string: true
                        pattern: '^(0o)?0*[0-7]{1,4}$'
                        minimum: 0
                        maximum: 511
                        description: >-
                          The permissions in octal, such as "0600". A number is read as Kubernetes reads
                          it, so 0644 and 420 are the same. The default is the mode of the file that is
                          there, without setuid and setgid if that file is replaced. A new file has 0644
                          and a new directory 0755. The default for a file from a Secret is 0600.
                      owner:
                        x-kubernetes-int-or-string: true
                        description: >-
                          The owner, as a user name on the node or a numeric id. The default is the owner
                          of the file that is there, or root for a new file and one that a Secret replaces.
                      group:
                        x-kubernetes-int-or-string: true
                        description: The group, as a name on the node or a numeric id. It defaults as the owner does.
                restart:
                  type: array
                  description: Systemd units to restart when this Unit's files change, if they are running.
                  items:
                    type: string
                    maxLength: 255
                    pattern: '^[\w:.\\-][\w:.@\\-]*[.](service|socket|timer|mount|automount|path|target|slice|swap)$'
                kernelModules:
                  type: array
                  description: Kernel modules to load, by name. They stay loaded when the Unit goes.
                  items:
                    type: string
                    pattern: '^[A-Za-z0-9][A-Za-z0-9_-]*$'
                sysctl:
                  type: object
                  maxProperties: 1024
                  x-kubernetes-validations:
                    - rule: self.all(key, key.matches(r'^[^./\s=]+([./][^./\s=]+)+$'))
                      message: each key must be a sysctl's name, such as net.ipv4.ip_forward
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                  description: >-
                    Kernel settings as key to value, restored when the Unit goes. Keys are spelled as in
                    sysctl.d, with dots or, for an interface with a dot in its name, slashes. A key
                    may be a glob, and with a leading - it is no failure if the kernel lacks it.
                sysfs:
                  type: object
                  maxProperties: 1024
                  x-kubernetes-validations:
                    - rule: self.all(key, key.matches(r'^-?/sys(/[.]*[^./\s=][^/\s=]*)+$'))
                      message: each key must be the path of a file below /sys
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                  description: The same as sysctl, for the files below /sys, by their paths.
                vars:
                  type: object
                  maxProperties: 256
                  description: >-
                    Values that differ from node to node. In a Unit that has vars, $(NAME) and
                    $(NODE_NAME) are replaced in inline contents, the definition, config, sysctl and
                    sysfs values, and the keys of references. $$(NAME) gives the text $(NAME).
                  x-kubernetes-validations:
                    - rule: self.all(name, name.matches(r'^[A-Za-z_]\w*$') && name != 'NODE_NAME')
                      message: each name must be of letters, digits and _, and NODE_NAME needs no declaring
                  additionalProperties:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                      - rule: "[has(self.label), has(self.configMapKeyRef), has(self.secretKeyRef), has(self.addressOf)].exists_one(given, given)"
                        message: needs exactly one of label, configMapKeyRef, secretKeyRef and addressOf
                    properties:
                      label:
                        type: string
                        pattern: '^([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$'
                        description: The value of this label of the Node.
                      configMapKeyRef:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [name, key]
                        description: A value in a ConfigMap in the namespace bootunit-system.
                        properties:
                          name: {type: string, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$', description: "The ConfigMap's name."}
                          key: {type: string, pattern: '^([\w.-]|[$][(]\w+[)])+$', description: "The key, such as $(NODE_NAME)."}
                      secretKeyRef:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [name, key]
                        description: A value in a Secret that the node gets by name, with kubelet's certificate.
                        properties:
                          namespace: {type: string, pattern: '^[a-z0-9]([a-z0-9-]*[a-z0-9])?$', description: "The default is bootunit-system, which every node can read."}
                          name: {type: string, pattern: '^([a-z0-9.-]|[$][(]\w+[)])+$', description: "The Secret's name, such as host-$(NODE_NAME)."}
                          key: {type: string, pattern: '^([\w.-]|[$][(]\w+[)])+$', description: "The key."}
                      addressOf:
                        type: string
                        pattern: '^([^\s/]{1,15}|[0-9A-Fa-f:.]+/[0-9]+)$'
                        description: The node's first address on this interface, or within this CIDR.
                      default:
                        x-kubernetes-int-or-string: true
                        description: The value for a node that has none. Without it, such a node keeps what it has laid.
                nodeLabelSelector:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: >-
                    The nodes that apply this Unit, by their labels; without it, all do. It is no
                    security boundary: every node can read every Unit.
                  properties:
                    matchLabels:
                      type: object
                      maxProperties: 1024
                      additionalProperties: {type: string, pattern: '^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$'}
                      x-kubernetes-validations:
                        - rule: self.all(key, key.matches(r'^([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$'))
                          message: each key must be a valid label key
                      description: Labels that the Node must have, with these values.
                    matchExpressions:
                      type: array
                      maxItems: 1024
                      description: Conditions on the Node's labels, all of which must hold.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                        required: [key, operator]
                        x-kubernetes-validations:
                          - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                            message: In and NotIn need values; Exists and DoesNotExist take none
                        properties:
                          key:
                            type: string
                            pattern: '^([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$'
                            description: The label's key.
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                            description: How the label is tested. NotIn also matches a Node without the label.
                          values:
                            type: array
                            items: {type: string, pattern: '^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$'}
                            description: The values for In and NotIn.
                required:
                  type: boolean
                  description: >-
                    Makes kubelet wait until this Unit is applied. Its Job, and units ordered after
                    kubelet, are not waited for.
                rollout:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: >-
                    Staggers a change across the running nodes. Without it, a change that restarts kubelet
                    or a runtime goes to one node and then to a tenth at a time, and any other to all at once.
                  properties:
                    maxParallel:
                      x-kubernetes-int-or-string: true
                      maxLength: 4
                      description: >-
                        How many nodes may take an edit or remove the Unit at a time, as a number or a
                        percentage. The edit halts once it has failed on that many. "100%" means no turns.
                      x-kubernetes-validations:
                        - rule: 'type(self) == int ? self >= 1 && self <= 2147483647 : self.matches("^([1-9][0-9]?|100)%$")'
                          message: must be at least 1, or a percentage from "1%" to "100%"
                    only:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      description: >-
                        A label selector. The nodes outside it act as if the Unit were paused. It is no part
                        of the revision, and the Unit is not Ready until it is removed.
                      properties:
                        matchLabels:
                          type: object
                          maxProperties: 1024
                          additionalProperties: {type: string, pattern: '^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$'}
                          x-kubernetes-validations:
                            - rule: self.all(key, key.matches(r'^([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$'))
                              message: each key must be a valid label key
                          description: Labels that the Node must have, with these values.
                        matchExpressions:
                          type: array
                          maxItems: 1024
                          description: Conditions on the Node's labels, all of which must hold.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [key, operator]
                            x-kubernetes-validations:
                              - rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                                message: In and NotIn need values; Exists and DoesNotExist take none
                            properties:
                              key:
                                type: string
                                pattern: '^([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$'
                                description: The label's key.
                              operator:
                                type: string
                                enum: [In, NotIn, Exists, DoesNotExist]
                                description: How the label is tested. NotIn also matches a Node without the label.
                              values:
                                type: array
                                items: {type: string, pattern: '^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$'}
                                description: The values for In and NotIn.
                validate:
                  type: array
                  minItems: 1
                  maxItems: 1024
                  items: {type: string}
                  x-kubernetes-validations:
                    - rule: "size(self) == 0 || self[0] != ''"
                      message: needs a program, as in [sshd, -t]
                  description: >-
                    A command, which no shell reads. It runs once a new revision's files are laid, and
                    before anything is started. If it fails, the files go back and no service is touched.
                startupProbe:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  description: >-
                    A test that a new revision has to pass once, after its services have started, or it
                    is rolled back. It has the fields and defaults of a Pod's, and the host is 127.0.0.1.
                  x-kubernetes-validations:
                    - rule: "[has(self.exec), has(self.httpGet), has(self.tcpSocket)].exists_one(given, given)"
                      message: needs exactly one of exec, httpGet and tcpSocket
                  properties:
                    exec:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      required: [command]
                      description: Passes if a command exits with status 0.
                      properties:
                        command:
                          type: array
                          minItems: 1
                          maxItems: 1024
                          items: {type: string}
                          x-kubernetes-validations:
                            - rule: "size(self) == 0 || self[0] != ''"
                              message: needs a program
                          description: The program and its arguments, which no shell reads.
                    httpGet:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      required: [port]
                      description: Passes if a GET is answered with a status from 200 to 399, after any redirects on the same host.
                      properties:
                        port: {type: integer, minimum: 1, maximum: 65535, description: "The port on 127.0.0.1."}
                        path: {type: string, pattern: '^[^\s]*$', description: "The default is /."}
                        scheme: {type: string, enum: [HTTP, HTTPS], description: "HTTP by default. HTTPS verifies no certificate."}
                        httpHeaders:
                          type: array
                          maxItems: 1024
                          description: More headers for the request.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [name, value]
                            properties:
                              name: {type: string, pattern: '^[^\s:]+$', description: "The header's name."}
                              value: {type: string, description: "Its value."}
                    tcpSocket:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      required: [port]
                      description: Passes if a connection is accepted.
                      properties:
                        port: {type: integer, minimum: 1, maximum: 65535, description: "The port on 127.0.0.1."}
                    initialDelaySeconds: {type: integer, format: int32, minimum: 0, description: "The wait before the first try. The default is 0."}
                    periodSeconds: {type: integer, format: int32, minimum: 1, description: "The time from one try to the next. The default is 10."}
                    timeoutSeconds: {type: integer, format: int32, minimum: 1, description: "The longest that one try may take. The default is 1."}
                    successThreshold: {type: integer, format: int32, minimum: 1, maximum: 1, description: "Must be 1, as in a Pod's startup probe."}
                    failureThreshold: {type: integer, format: int32, minimum: 1, description: "How many tries there are. The default is 3."}
                minReadySeconds:
                  type: integer
                  format: int32
                  minimum: 0
                  description: >-
                    How long each service that a new revision starts or restarts has to stay up before
                    that revision is good. The default is 10.
                reportLogs:
                  type: boolean
                  description: >-
                    Puts the last lines of a failed revision's output into the node's UnitReport, with
                    this Unit's Secret values blanked.
                paused:
                  type: boolean
                  description: >-
                    Nodes keep what they have, and report what the edit would change. It is no part of
                    the revision. Deleting the Unit still takes effect.
                labelNode:
                  type: boolean
                  description: >-
                    Gives each Node the label unit.bootunit.dev/NAME=ready while a good revision of this
                    Unit works there, for Pods to select. It stays while an edit is pending.
                scope:
                  type: string
                  enum: [System, User]
                  description: System (the default) is applied by root. User is applied only by `bootunit --user`.
            status:
              type: object
              # Without this, Helm and Flux would take a Unit that no node has seen for ready.
              default: {observedGeneration: -1}
              description: >-
                A summary across all nodes. For each node, see `kubectl get unitreports` or
                `bootunit status --cluster`.
              properties:
                execTimestamp:
                  type: string
                  format: date-time
                  description: When a node last applied this Unit, to within a minute.
                error:
                  type: string
                  description: The name of one node on which this Unit fails, and the cause.
                observedGeneration:
                  type: integer
                  format: int64
                  default: -1
                  description: The generation that the conditions speak of, or -1 before any count.
                revision:
                  type: string
                  description: The revision that they speak of, which an edit of a Secret changes too.
                ready:
                  type: string
                  description: On how many of its nodes that revision is good, as in 11/12.
                conditions:
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  description: >-
                    One of these is True. Ready: the revision is good on every node that it selects.
                    Stalled: it has failed on a node, or its rollout has halted. Reconciling: some node has yet to prove it good.
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: "Ready, Reconciling or Stalled."}
                      status: {type: string, description: "True or False."}
                      reason: {type: string, description: "Good, NoNodes, Progressing or Failed."}
                      message: {type: string, description: "The nodes that fail or lag, by cause."}
                      observedGeneration: {type: integer, format: int64, description: "The generation that it speaks of."}
                      lastTransitionTime: {type: string, format: date-time, description: "When its status last changed."}
                counter:
                  type: object
                  description: The node that counts for the whole cluster. Another takes over if it stops.
                  properties:
                    node: {type: string, description: "The name of its report."}
                    term: {type: integer, format: int64, minimum: 0, maximum: 4294967295, description: "It grows with each takeover."}
                    nodes: {type: integer, format: int32, minimum: 0, description: "The size of the cluster, by which nodes pace their counts."}
                updates:
                  type: integer
                  description: How often only the figure or the message has been written for this revision.
                rollout:
                  type: object
                  # By this a node knows that its records are kept.
                  default: {}
                  description: How far the revision has come. The nodes write it, and what is of another edit has lapsed.
                  properties:
                    edit:
                      type: object
                      description: The edit that all but the failures are about.
                      properties:
                        spec: {type: string, description: "A hash of the spec, without paused and rollout.only."}
                        revision: {type: string, description: "The revision, which an edit of a Secret changes too."}
                        retry: {type: string, description: "The annotation bootunit.dev/retry at the time."}
                    passed: {type: boolean, description: "The first node has ended its probation with it."}
                    removalPassed: {type: boolean, description: "The first node that it deselects has ended its probation."}
                    proven: {type: boolean, description: "It has been good on all its nodes that were up, and never halts."}
                    vanished: {type: array, items: {type: string}, description: "The nodes that were deleted in their turns. Two halt it."}
                    overdue: {type: array, items: {type: string}, description: "The nodes whose turns have not ended in time."}
                    failures:
                      type: array
                      description: Where it has failed.
                      items:
                        type: object
                        properties:
                          node: {type: string, description: "The name of the node's report."}
                          spec: {type: string, description: "A hash of the spec, without paused and rollout.only."}
                          retry: {type: string, description: "The annotation bootunit.dev/retry at the time."}
                          keys: {type: array, items: {type: string}, description: "The keys of Secrets and ConfigMaps that the node used."}
                          values: {type: string, description: "A hash of their values, keyed with the Secrets' uids."}
                          limit: {type: integer, format: int32, minimum: 0, description: "How many failures halt the revision."}
                lastGoodSpec:
                  type: object
                  description: >-
                    The spec as it was when it was last good on all its nodes that were up. A node that
                    remembers no good revision, as one with no disk, boots this during an edit.
                  properties:
                    unit:
                      type: object
                      properties:
                        path: {type: string}
                        definition: {type: string}
                        config: {type: object, additionalProperties: {type: string}}
                        onChange: {type: string}
                        mask: {type: boolean}
                    job:
                      type: object
                      properties:
                        kind: {type: string}
                        namespace: {type: string}
                        name: {type: string}
                        apiVersion: {type: string}
                        fieldPath: {type: string}
                        resourceVersion: {type: string}
                        uid: {type: string}
                    files:
                      type: array
                      items:
                        type: object
                        properties:
                          path: {type: string}
                          content: {type: string}
                          contentBase64: {type: string}
                          secretKeyRef: {type: object, properties: {name: {type: string}, key: {type: string}}}
                          configMapKeyRef: {type: object, properties: {name: {type: string}, key: {type: string}}}
                          url: {type: string}
                          sha256: {type: string}
                          symlink: {type: string}
                          directory: {type: boolean}
                          absent: {type: boolean}
                          lists: {type: string}
                          strategy: {type: string}
                          mode: {x-kubernetes-int-or-string: true}
                          owner: {x-kubernetes-int-or-string: true}
                          group: {x-kubernetes-int-or-string: true}
                    restart: {type: array, items: {type: string}}
                    kernelModules: {type: array, items: {type: string}}
                    sysctl: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                    sysfs: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                    vars:
                      type: object
                      additionalProperties:
                        type: object
                        properties:
                          label: {type: string}
                          configMapKeyRef: {type: object, properties: {name: {type: string}, key: {type: string}}}
                          secretKeyRef: {type: object, properties: {namespace: {type: string}, name: {type: string}, key: {type: string}}}
                          addressOf: {type: string}
                          default: {x-kubernetes-int-or-string: true}
                    nodeLabelSelector:
                      type: object
                      properties:
                        matchLabels: {type: object, additionalProperties: {type: string}}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            properties: {key: {type: string}, operator: {type: string}, values: {type: array, items: {type: string}}}
                    required: {type: boolean}
                    rollout:
                      type: object
                      properties:
                        maxParallel: {x-kubernetes-int-or-string: true}
                        only:
                          type: object
                          properties:
                            matchLabels: {type: object, additionalProperties: {type: string}}
                            matchExpressions:
                              type: array
                              items:
                                type: object
                                properties: {key: {type: string}, operator: {type: string}, values: {type: array, items: {type: string}}}
                    validate: {type: array, items: {type: string}}
                    startupProbe:
                      type: object
                      properties:
                        exec: {type: object, properties: {command: {type: array, items: {type: string}}}}
                        httpGet:
                          type: object
                          properties:
                            port: {type: integer}
                            path: {type: string}
                            scheme: {type: string}
                            httpHeaders: {type: array, items: {type: object, properties: {name: {type: string}, value: {type: string}}}}
                        tcpSocket: {type: object, properties: {port: {type: integer}}}
                        initialDelaySeconds: {type: integer}
                        periodSeconds: {type: integer}
                        timeoutSeconds: {type: integer}
                        successThreshold: {type: integer}
                        failureThreshold: {type: integer}
                    minReadySeconds: {type: integer}
                    reportLogs: {type: boolean}
                    paused: {type: boolean}
                    labelNode: {type: boolean}
                    scope: {type: string}
