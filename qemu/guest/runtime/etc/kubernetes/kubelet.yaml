apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
staticPodPath: /etc/kubernetes/manifests
rotateCertificates: true
enableServer: false
resolvConf: ""
makeIPTablesUtilChains: false
# cAdvisor cannot measure a root on tmpfs.
localStorageCapacityIsolation: false
evictionHard: {memory.available: 50Mi}
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
