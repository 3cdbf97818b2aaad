//! Ten times the Units: the time and the memory of a pass that pulls and lays them all.

use crate::resources::pull;
use crate::sheet::{Goal, LINEAR, Sheet, digits, median, paired, times};
use crate::workload::Cluster;

pub fn run(sheet: &mut Sheet) {
    let counts = sheet.pick([500, 5_000], [100, 1_000]);
    let clusters = counts.map(Cluster::new);
    let (mut seconds, mut mebibytes) = ([vec![], vec![]], [vec![], vec![]]);
    for round in 0..sheet.pick(7, 3) {
        for at in [round % 2, 1 - round % 2] {
            let cost = pull(&clusters[at], counts[at]);
            seconds[at].push(cost.seconds);
            mebibytes[at].push(cost.mebibytes);
        }
    }
    for (at, count) in counts.into_iter().enumerate() {
        let (time, peak) = (times(&seconds[at]), digits(median(&mebibytes[at])));
        sheet.note(&format!("{count} Units: {time}, peak {peak} MiB"));
    }
    let what = format!("from {} to {} Units", counts[0], counts[1]);
    for (unit, [few, many]) in [("times the time", seconds), ("times the memory", mebibytes)] {
        sheet.judge(&what, paired(&many, &few), unit, Goal::AtMost(LINEAR));
    }
}
