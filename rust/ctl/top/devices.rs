// SPDX-License-Identifier: GPL-2.0

//! The traffic of devices and their QPs.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io::{self, Write},
    time::Instant,
};

use anyhow::Result;
use serde::Serialize;

use crate::control::{Control, Hca, QpInfo, Traffic};

const SERVICES: [&str; 3] = ["RC", "UC", "UD"];
const STATES: [&str; 7] = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];
const MIB: f64 = (1 << 20) as f64;

pub struct Sample {
    time: Instant,
    hcas: Vec<(Hca, Traffic, Vec<QpInfo>)>,
}

#[derive(Serialize)]
pub struct View<'a> {
    seconds: f64,
    devices: Vec<Device<'a>>,
}

#[derive(Serialize)]
struct Device<'a> {
    name: &'a str,
    #[serde(flatten)]
    figures: Figures,
    qps: Vec<Qp>,
}

#[derive(Serialize)]
struct Qp {
    number: u32,
    port: u32,
    service: &'static str,
    state: &'static str,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Figures {
    /// Since the last view.
    recent: Traffic,
    total: Traffic,
}

impl Sample {
    pub fn take(device: Option<&str>) -> Result<Self> {
        let mut hcas = Vec::new();
        if let Some(control) = Control::open()? {
            for hca in control
                .list()?
                .into_iter()
                .filter(|hca| device.is_none_or(|name| name == hca.name))
            {
                hcas.extend(
                    control
                        .traffic(&hca)?
                        .map(|(traffic, qps)| (hca, traffic, qps)),
                );
            }
        }
        Ok(Self {
            time: Instant::now(),
            hcas,
        })
    }

    pub fn since(&self, earlier: &Self) -> View<'_> {
        let devices = self.hcas.iter().map(|(hca, traffic, qps)| {
            let old = earlier.hcas.iter().find(|(old, ..)| old.id == hca.id);
            let old_qps: HashMap<_, _> = old
                .into_iter()
                .flat_map(|(.., qps)| qps)
                .map(|qp| ((qp.number, qp.port), qp.traffic))
                .collect();
            let describe = |qp: &QpInfo| Qp {
                number: qp.number,
                port: qp.port,
                service: SERVICES.get(qp.service as usize).unwrap_or(&"?"),
                state: STATES.get(qp.state as usize).unwrap_or(&"?"),
                figures: Figures::new(qp.traffic, old_qps.get(&(qp.number, qp.port)).copied()),
            };
            let mut qps: Vec<_> = qps.iter().map(describe).collect();
            qps.sort_by_key(|qp| {
                Reverse(
                    [qp.figures.recent, qp.figures.total]
                        .map(|it| it.sent_bytes + it.received_bytes),
                )
            });
            Device {
                name: &hca.name,
                figures: Figures::new(*traffic, old.map(|old| old.1)),
                qps,
            }
        });
        View {
            seconds: (self.time - earlier.time).as_secs_f64(),
            devices: devices.collect(),
        }
    }
}

impl Figures {
    fn new(total: Traffic, old: Option<Traffic>) -> Self {
        let growth =
            |of: fn(&Traffic) -> u64| of(&total).saturating_sub(old.as_ref().map_or(0, of));
        let recent = Traffic {
            sent_packets: growth(|it| it.sent_packets),
            sent_bytes: growth(|it| it.sent_bytes),
            received_packets: growth(|it| it.received_packets),
            received_bytes: growth(|it| it.received_bytes),
            retransmissions: growth(|it| it.retransmissions),
            naks_sent: growth(|it| it.naks_sent),
            naks_received: growth(|it| it.naks_received),
        };
        Self { recent, total }
    }

    fn write(&self, label: &str, seconds: f64, out: &mut impl Write) -> io::Result<()> {
        let (recent, rate) = (self.recent, |count: u64| count as f64 / seconds);
        write!(out, "{label:22}")?;
        for (bytes, packets) in [
            (recent.sent_bytes, recent.sent_packets),
            (recent.received_bytes, recent.received_packets),
        ] {
            write!(out, " {:9.2} {:9.0}", rate(bytes) / MIB, rate(packets))?;
        }
        for count in [
            recent.retransmissions,
            recent.naks_sent,
            recent.naks_received,
        ] {
            write!(out, " {:9.1}", rate(count))?;
        }
        writeln!(out)
    }
}

impl View<'_> {
    pub fn write(&self, most_qps: usize, out: &mut impl Write) -> io::Result<()> {
        write!(out, "{:22}", "EACH SECOND")?;
        for title in [
            "TX MiB", "TX PKTS", "RX MiB", "RX PKTS", "RETRANS", "TX NAKS", "RX NAKS",
        ] {
            write!(out, " {title:>9}")?;
        }
        writeln!(out)?;
        for Device { name, figures, qps } in &self.devices {
            figures.write(name, self.seconds, out)?;
            for qp in qps.iter().take(most_qps) {
                qp.figures.write(
                    &format!("  QP {} {} {}", qp.number, qp.service, qp.state),
                    self.seconds,
                    out,
                )?;
            }
            if qps.len() > most_qps {
                writeln!(out, "  and {} more", qps.len() - most_qps)?;
            }
        }
        Ok(())
    }
}
