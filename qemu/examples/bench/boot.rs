//! What bootunit's own units add to a boot under QEMU, by the guest's own clock.

use lab::{ControlPlane, Image, Shell, Vm};

use crate::sheet::{Goal, Sheet, paired, times};
use crate::workload::{EDITED, EDITED_PATH, edited_content, edited_unit};

/// The units that kubelet is ordered after. The last is skipped while nothing is required.
const UNITS: [&str; 3] = ["bootunit-replay", "bootunit", "bootunit-required"];

/// A trivial unit: all that this unit does is remove one file, and it runs beside the gate.
const TRIFLE: &str = "systemd-user-sessions";

/// Seconds, one entry a boot.
#[derive(Default)]
struct Boots {
    units: [Vec<f64>; 3],
    sum: Vec<f64>,
    trifle: Vec<f64>,
    until_kubelet: Vec<f64>,
}

pub fn run(sheet: &mut Sheet) {
    let rounds = sheet.pick(3, 1);
    let plane = ControlPlane::start();
    let config = plane.install_for_guest();
    let image = Image::node().stand_in_kubelet();
    let mut node = Vm::new(image.bake(&["--node-config", &config]), &plane);

    let mut boots = Boots::default();
    for round in 0..rounds {
        if round > 0 {
            node.power_off();
        }
        node.power_on();
        boots.read(&node);
        assert_eq!(node.source(), "api");
    }
    boots.judge(sheet, "no Units");

    // The replayed file shows that the passes ran. A service would add its own time to theirs.
    plane.apply(&edited_unit(0).to_string());
    node.wait_for_phase(EDITED, "Applied");
    // By this bootunit knows that its own kubelet runs the API server, as on minikube.
    node.write("/var/lib/minikube/certs/apiserver.crt", "");
    plane.stop();
    let mut boots = Boots::default();
    for _ in 0..rounds {
        node.reboot();
        boots.read(&node);
        assert_eq!(node.source(), "cache");
        assert_eq!(node.read(EDITED_PATH), edited_content(0));
    }
    boots.judge(sheet, "one node, API server down");
}

impl Boots {
    fn read(&mut self, node: &Vm) {
        node.assert_before("bootunit-replay.service", "bootunit.service");
        let (_, kubelet) = node.assert_before("bootunit.service", "kubelet.service");
        let spans = UNITS.map(|unit| activation(node, unit));
        for (samples, span) in self.units.iter_mut().zip(spans) {
            samples.push(span);
        }
        self.trifle.push(activation(node, TRIFLE));
        self.sum.push(spans.iter().sum());
        self.until_kubelet.push(kubelet.as_secs_f64());
    }

    fn judge(&self, sheet: &mut Sheet, case: &str) {
        for (unit, samples) in UNITS.iter().zip(&self.units) {
            sheet.note(&format!("{case}: {unit}.service {}", times(samples)));
        }
        let (trifle, boot) = (times(&self.trifle), times(&self.until_kubelet));
        sheet.note(&format!("{case}: {TRIFLE}.service {trifle}"));
        sheet.note(&format!("{case}: from the kernel to kubelet {boot}"));
        let ratio = paired(&self.sum, &self.trifle) / 2.0;
        sheet.judge(case, ratio, "times two trivial units", Goal::AtMost(1.25));
    }
}

/// The time that `systemd-analyze blame` gives a unit.
fn activation(node: &Vm, unit: &str) -> f64 {
    let [began, became_active, ended] =
        ["InactiveExit", "ActiveEnter", "InactiveEnter"].map(|event| {
            let micros = node.property(unit, &format!("{event}TimestampMonotonic"));
            micros.parse::<f64>().expect("systemd gives a number") / 1e6
        });
    // A oneshot that doesn't remain is never active.
    became_active.max(ended) - began
}
