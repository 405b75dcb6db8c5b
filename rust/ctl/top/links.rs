// SPDX-License-Identifier: GPL-2.0

//! The traffic on the fabric's links. Each direction of a cable is a link of its own.

use std::{
    collections::HashMap,
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde::Serialize;
use softibctl::topology::{
    usage::{Usage, Usages},
    PortName,
};

use crate::control::{CabledPort, Control};

pub struct Sample {
    time: Instant,
    ports: Vec<CabledPort>,
}

#[derive(Serialize)]
pub struct View<'a> {
    seconds: f64,
    /// The busiest come first.
    links: Vec<Link<'a>>,
}

#[derive(Serialize)]
struct Link<'a> {
    from: &'a PortName,
    /// There is none beyond a tunnel.
    to: Option<&'a PortName>,
    #[serde(flatten)]
    usage: Usage,
    queued_bytes: u64,
    stalled_vls: &'a [u8],
    /// Since the last view.
    recent: Counts,
    total: Counts,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Counts {
    sent_bytes: u64,
    sent_packets: u64,
    wait_us: u64,
    discards: u64,
}

/// Watches the links for this long.
pub fn measure(interval: Duration) -> Result<Usages> {
    let earlier = Sample::take()?;
    thread::sleep(interval);
    let sample = Sample::take()?;
    let links = sample.since(&earlier).links.into_iter();
    Ok(links.map(|link| (link.from.clone(), link.usage)).collect())
}

impl Counts {
    fn of(port: &CabledPort) -> Self {
        Self {
            sent_bytes: port.sent_bytes,
            sent_packets: port.sent_packets,
            wait_us: port.wait_us,
            discards: port.discards,
        }
    }

    fn since(self, earlier: Self) -> Self {
        // A counter that has fallen was reset by `perfquery`, and has counted from zero.
        let growth = |of: fn(Self) -> u64| of(self).checked_sub(of(earlier)).unwrap_or(of(self));
        Self {
            sent_bytes: growth(|it| it.sent_bytes),
            sent_packets: growth(|it| it.sent_packets),
            wait_us: growth(|it| it.wait_us),
            discards: growth(|it| it.discards),
        }
    }
}

impl Sample {
    pub fn take() -> Result<Self> {
        let ports = Control::open()?.map(|control| control.cabled_ports());
        Ok(Self {
            ports: ports.transpose()?.unwrap_or_default(),
            time: Instant::now(),
        })
    }

    pub fn since(&self, earlier: &Self) -> View<'_> {
        let seconds = (self.time - earlier.time).as_secs_f64();
        let old: HashMap<_, _> = earlier
            .ports
            .iter()
            .map(|port| (port.id, Counts::of(port)))
            .collect();
        // A port keeps its counters when it is cabled anew, so it has no figures until its second sample.
        let with_growth = |port| {
            let total = Counts::of(port);
            let recent = old.get(&port.id).map(|&old| total.since(old));
            Link::new(port, recent.unwrap_or_default(), seconds)
        };
        let mut links: Vec<_> = self.ports.iter().map(with_growth).collect();
        links.sort_by_key(|link| std::cmp::Reverse(link.recent.sent_bytes));
        View { seconds, links }
    }
}

impl<'a> Link<'a> {
    fn new(port: &'a CabledPort, recent: Counts, seconds: f64) -> Self {
        let bits_per_second = 8.0 * recent.sent_bytes as f64 / seconds;
        // A lane that is stuck for good need not have its wait counted yet.
        let is_stuck = !port.stalled_vls.is_empty() && recent.sent_packets == 0;
        let waited = recent.wait_us as f64 / 1e6 / seconds;
        Self {
            from: &port.name,
            to: port.peer.as_ref(),
            usage: Usage {
                bits_per_second,
                utilisation: (port.shape.rate != 0)
                    .then(|| bits_per_second / port.shape.rate as f64),
                blocked: if is_stuck { 1.0 } else { waited.min(1.0) },
            },
            queued_bytes: port.queued_bytes,
            stalled_vls: &port.stalled_vls,
            recent,
            total: Counts::of(port),
        }
    }

    fn name(&self) -> String {
        match self.to {
            Some(to) => format!("{} > {to}", self.from),
            None => format!("{} > tunnel", self.from),
        }
    }

    fn write(&self, width: usize, seconds: f64, out: &mut impl Write) -> io::Result<()> {
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        let vls: Vec<_> = self.stalled_vls.iter().map(u8::to_string).collect();
        write!(
            out,
            "{:width$} {:9.2} {:>9} {:9.0} {:>9} {:9} {:9.1}",
            self.name(),
            self.usage.bits_per_second / 1e6,
            self.usage.utilisation.map_or("-".into(), percent),
            self.recent.sent_packets as f64 / seconds,
            percent(self.usage.blocked),
            self.queued_bytes.div_ceil(1 << 10),
            self.recent.discards as f64 / seconds,
        )?;
        match vls.is_empty() {
            true => writeln!(out),
            false => writeln!(out, "  stalled on VL {}", vls.join(", ")),
        }
    }
}

impl View<'_> {
    pub fn write(&self, most: usize, out: &mut impl Write) -> io::Result<()> {
        let links = self.links.iter();
        let busiest: Vec<_> = links
            .clone()
            .filter(|link| link.recent.sent_packets != 0)
            .collect();
        let mut blocked: Vec<_> = links
            .filter(|link| {
                link.usage.blocked > 0.0
                    || !link.stalled_vls.is_empty()
                    || link.recent.discards != 0
            })
            .collect();
        blocked.sort_by(|one, other| other.usage.blocked.total_cmp(&one.usage.blocked));

        let shown = busiest.iter().take(most).chain(blocked.iter().take(most));
        let width = shown.map(|link| link.name().len()).fold(22, usize::max);
        for (heading, links) in [("BUSIEST", &busiest), ("MOST BLOCKED", &blocked)] {
            write!(out, "{heading:width$}")?;
            for title in [
                "Mbit/s",
                "OF RATE",
                "PKTS/s",
                "BLOCKED",
                "QUEUE KiB",
                "DISCARD/s",
            ] {
                write!(out, " {title:>9}")?;
            }
            writeln!(out)?;
            for link in links.iter().take(most) {
                link.write(width, self.seconds, out)?;
            }
            match links.len() {
                0 => writeln!(out, "none")?,
                len if len > most => writeln!(out, "and {} more", len - most)?,
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use softib::proto::fabric::Shape;

    use super::*;

    /// Port N of a switch has sent `counts[N - 1]` bytes and waited that many microseconds.
    fn sample(time: Instant, counts: &[(u64, u64)]) -> Sample {
        let port = |(&(sent_bytes, wait_us), number): (_, u8)| CabledPort {
            id: (1, number.into()),
            name: format!("sw/{number}").parse().unwrap(),
            peer: None,
            is_of_switch: true,
            is_active: true,
            shape: Shape::parse("rate=8mbit").unwrap(),
            stalled_vls: Vec::new(),
            queued_bytes: 0,
            sent_bytes,
            sent_packets: sent_bytes / 1000,
            wait_us,
            discards: 0,
        };
        let ports = counts.iter().zip(1..).map(port).collect();
        Sample { time, ports }
    }

    #[test]
    fn links_are_ranked_by_what_they_did_in_the_interval() {
        let start = Instant::now();
        let earlier = sample(start, &[(9_000_000, 7), (0, 0), (5_000_000, 0)]);
        // The third port was reset, and the fourth is new.
        let counts = [
            (9_000_000, 7),
            (500_000, 1_500_000),
            (2_000_000, 0),
            (70_000_000, 0),
        ];
        let mut text = Vec::new();

        let later = sample(start + Duration::from_secs(2), &counts);
        later.since(&earlier).write(1, &mut text).unwrap();

        let text = String::from_utf8(text).unwrap();
        let rows: Vec<_> = text
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace()).join(" "))
            .collect();
        assert_eq!(
            rows[1..3],
            ["sw/3 > tunnel 8.00 100% 1000 0% 0 0.0", "and 1 more"]
        );
        assert_eq!(rows[4..], ["sw/2 > tunnel 2.00 25% 250 75% 0 0.0"]);
    }
}
