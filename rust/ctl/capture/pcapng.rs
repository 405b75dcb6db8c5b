// SPDX-License-Identifier: GPL-2.0

//! Writing packets as pcapng.

use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

use anyhow::{Error, Result};
use pcap_file::{
    pcapng::{
        blocks::{
            enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption},
            interface_description::{InterfaceDescriptionBlock, InterfaceDescriptionOption},
            interface_statistics::{InterfaceStatisticsBlock, InterfaceStatisticsOption},
        },
        PcapNgBlock, PcapNgWriter,
    },
    DataLink, PcapError,
};

use super::{Frame, Sink, Summary};
use crate::control::{Link, Target};

const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;
const NANOSECONDS: u8 = 9;
/// Readers refuse a frame that lacks part of its ERF header.
const MIN_SNAPLEN: u32 = 16;

pub struct PcapNg<W: Write> {
    writer: PcapNgWriter<W>,
    snaplen: usize,
}

/// So that a closed pipe is known as one.
fn unwrap(error: PcapError) -> Error {
    match error {
        PcapError::IoError(error) => error.into(),
        other => other.into(),
    }
}

impl<W: Write> PcapNg<W> {
    pub fn new(out: W, target: &Target, snaplen: u32) -> Result<Self> {
        let snaplen = (snaplen != 0).then(|| snaplen.max(MIN_SNAPLEN));
        let mut this = Self {
            writer: PcapNgWriter::new(out).map_err(unwrap)?,
            snaplen: snaplen.map_or(usize::MAX, |snaplen| snaplen as usize),
        };
        this.add(InterfaceDescriptionBlock {
            // Wireshark does not dissect the link type that InfiniBand has for itself.
            linktype: if target.link == Link::Roce {
                DataLink::ETHERNET
            } else {
                DataLink::ERF
            },
            snaplen: snaplen.unwrap_or(0),
            options: vec![
                InterfaceDescriptionOption::IfName(target.name.as_str().into()),
                InterfaceDescriptionOption::IfTsResol(NANOSECONDS),
            ],
        })?;
        Ok(this)
    }

    fn add<'a>(&mut self, block: impl PcapNgBlock<'a>) -> Result<()> {
        self.writer
            .write_pcapng_block(block)
            .map(drop)
            .map_err(unwrap)
    }
}

impl<W: Write + Send> Sink for PcapNg<W> {
    fn write(&mut self, frame: &Frame<'_>, lost: u64) -> Result<()> {
        let (mut data, length) = frame.encode();
        data.truncate(self.snaplen);
        let direction = if frame.packet.is_received() {
            INBOUND
        } else {
            OUTBOUND
        };
        let mut options = vec![EnhancedPacketOption::Flags(direction)];
        options.extend((lost != 0).then_some(EnhancedPacketOption::DropCount(lost)));
        if frame.packet.is_dropped() {
            options.push(EnhancedPacketOption::Comment(
                "Dropped by a fault rule".into(),
            ));
        }
        self.add(EnhancedPacketBlock {
            interface_id: 0,
            timestamp: Duration::from_nanos(frame.packet.time_ns),
            original_len: length.try_into()?,
            data: data.into(),
            options,
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.get_mut().flush()
    }

    fn finish(&mut self, summary: &Summary) -> Result<()> {
        let now: u64 = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?;
        self.add(InterfaceStatisticsBlock {
            interface_id: 0,
            // The format has the upper half first, and the crate writes one number.
            timestamp: if cfg!(target_endian = "little") {
                now.rotate_left(32)
            } else {
                now
            },
            options: vec![
                InterfaceStatisticsOption::IsbIfRecv(summary.captured + summary.lost),
                InterfaceStatisticsOption::IsbIfDrop(summary.lost),
            ],
        })
    }
}
