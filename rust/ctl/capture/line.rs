// SPDX-License-Identifier: GPL-2.0

//! Writing a line of text or of JSON for each packet.

use std::{
    io::{self, Write},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;
use softib::proto::wire::{
    administration,
    mad::{self, class, method, QP1},
    subnet, AtomicOp, Body, Nak, Packet, Reth, Syndrome,
};

use super::{frame::Encapsulation, Frame, Sink, Summary};
use crate::{opcodes, write_json};

pub struct Lines<W> {
    pub out: W,
    pub json: bool,
}

/// Names and values, in the order in which they are shown.
#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

#[derive(Serialize)]
struct Line {
    time: String,
    direction: &'static str,
    port: u16,
    source: String,
    destination: String,
    opcode: String,
    lost_before: u64,
    #[serde(flatten)]
    fields: Fields,
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

fn hex(value: impl Into<u64>) -> String {
    format!("{:#x}", value.into())
}

fn name_of<T: PartialEq + Into<u64>>(value: T, names: &[(T, &str)]) -> String {
    names
        .iter()
        .find(|(known, _)| *known == value)
        .map_or_else(|| hex(value), |(_, name)| (*name).into())
}

fn attribute_name(class: u8, attribute: u16) -> String {
    let names: &[_] = match class {
        class::SUBNET | class::DIRECTED => &[
            (subnet::NOTICE, "Notice"),
            (subnet::NODE_DESCRIPTION, "NodeDescription"),
            (subnet::NODE_INFO, "NodeInfo"),
            (subnet::SWITCH_INFO, "SwitchInfo"),
            (subnet::PORT_INFO, "PortInfo"),
            (subnet::PKEY_TABLE, "P_KeyTable"),
            (subnet::LFT, "LinearForwardingTable"),
            (subnet::MFT, "MulticastForwardingTable"),
            (subnet::SM_INFO, "SMInfo"),
        ],
        class::ADMINISTRATION => &[
            (administration::CLASS_PORT_INFO, "ClassPortInfo"),
            (administration::INFORM_INFO, "InformInfo"),
            (administration::NODE_RECORD, "NodeRecord"),
            (administration::PORT_INFO_RECORD, "PortInfoRecord"),
            (administration::PATH_RECORD, "PathRecord"),
            (administration::MEMBER_RECORD, "MCMemberRecord"),
        ],
        class::CONNECTION => &[
            (0x10, "REQ"),
            (0x11, "MRA"),
            (0x12, "REJ"),
            (0x13, "REP"),
            (0x14, "RTU"),
            (0x15, "DREQ"),
            (0x16, "DREP"),
            (0x17, "SIDR_REQ"),
            (0x18, "SIDR_REP"),
        ],
        _ => &[],
    };
    name_of(attribute, names)
}

impl Fields {
    fn add(&mut self, name: &'static str, value: impl Into<Value>) {
        self.0.push((name, value.into()));
    }

    fn add_place(&mut self, address: u64, key: u32) {
        self.add("address", hex(address));
        self.add("rkey", hex(key));
    }

    fn add_range(&mut self, range: Reth) {
        self.add_place(range.address, range.key);
        self.add("length", range.len);
    }

    fn add_body(&mut self, body: Body) {
        match body {
            Body::Write {
                reth: Some(range), ..
            }
            | Body::Read(range) => self.add_range(range),
            Body::Flush(flush) => self.add_range(flush.reth),
            Body::AtomicWrite {
                rkey: key, address, ..
            } => self.add_place(address, key),
            Body::Atomic {
                rkey: key,
                address,
                op,
            } => {
                self.add_place(address, key);
                match op {
                    AtomicOp::FetchAdd(addend) => self.add("add", hex(addend)),
                    AtomicOp::CompareSwap { compare, swap } => {
                        self.add("compare", hex(compare));
                        self.add("swap", hex(swap));
                    }
                }
            }
            Body::SendInvalidate { rkey: key, .. } => self.add("invalidate", hex(key)),
            Body::AtomicAck { original, .. } => self.add("original", hex(original)),
            Body::Ack(aeth) => match aeth.syndrome {
                Syndrome::Ack => self.add("msn", aeth.msn),
                Syndrome::Rnr(_) => self.add("nak", "rnr"),
                Syndrome::Nak(Nak::Sequence) => self.add("nak", "sequence"),
                Syndrome::Nak(Nak::InvalidRequest) => self.add("nak", "invalid-request"),
                Syndrome::Nak(Nak::Access) => self.add("nak", "remote-access"),
                Syndrome::Nak(Nak::Operation) => self.add("nak", "remote-operation"),
            },
            Body::Datagram {
                qkey, source_qp, ..
            } => {
                self.add("source_qp", source_qp);
                self.add("qkey", hex(qkey));
            }
            Body::Send { .. } | Body::Write { .. } | Body::ReadResponse { .. } | Body::Cnp => {}
        }
        if let Some(immediate) = body.immediate() {
            self.add("immediate", hex(u32::from_be_bytes(immediate)));
        }
    }

    fn add_mad(&mut self, bytes: &[u8]) {
        let classes = [
            (class::SUBNET, "Subn"),
            (class::DIRECTED, "SubnDirected"),
            (class::ADMINISTRATION, "SubnAdm"),
            (class::PERFORMANCE, "Perf"),
            (class::CONNECTION, "CM"),
        ];
        let methods = [
            (method::GET, "Get"),
            (method::SET, "Set"),
            (method::SEND, "Send"),
            (method::TRAP, "Trap"),
            (method::REPORT, "Report"),
            (method::TRAP_REPRESS, "TrapRepress"),
            (method::GET_TABLE, "GetTable"),
            (method::DELETE, "Delete"),
            (method::GET_RESPONSE, "GetResp"),
            (method::REPORT_RESPONSE, "ReportResp"),
            (method::GET_TABLE | method::RESPONSE, "GetTableResp"),
            (method::DELETE | method::RESPONSE, "DeleteResp"),
        ];
        self.add("class", name_of(mad::CLASS.get(bytes), &classes));
        self.add("method", name_of(mad::METHOD.get(bytes), &methods));
        self.add(
            "attribute",
            attribute_name(mad::CLASS.get(bytes), mad::ATTRIBUTE.get(bytes)),
        );
        if mad::STATUS.get(bytes) != 0 {
            self.add("status", hex(mad::STATUS.get(bytes)));
        }
    }

    fn add_packet(&mut self, Packet { header, payload }: Packet<'_>) {
        self.add("qp", header.dest_qp);
        self.add("psn", header.psn.value());
        self.add_body(header.body);
        if header.dest_qp <= QP1 && payload.len() == mad::MAD_LEN {
            self.add_mad(payload);
        } else if !payload.is_empty() {
            self.add("payload", payload.len());
        }
        for (name, is_set) in [
            ("solicited", header.solicited),
            ("ack_request", header.ack_request),
        ] {
            if is_set {
                self.add(name, true);
            }
        }
    }
}

impl Line {
    fn new(frame: &Frame<'_>, lost_before: u64) -> Self {
        let [source, destination] = match frame.encapsulation() {
            Some(Encapsulation::Ip(it)) => {
                [it.source(), it.destination()].map(|gid| gid.to_canonical().to_string())
            }
            Some(Encapsulation::Fabric(it)) => {
                [it.slid, it.dlid].map(|lid| format!("lid:{}", lid.0))
            }
            None => Default::default(),
        };
        let (mut fields, transport) = (Fields::default(), frame.transport());
        match transport.map(Packet::parse) {
            Some(Ok(packet)) => fields.add_packet(packet),
            _ => fields.add("malformed", true),
        }
        if !frame.has_good_icrc() {
            fields.add("bad_icrc", true);
        }
        if frame.packet.is_dropped() {
            fields.add("dropped", true);
        }
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(frame.packet.time_ns);
        Self {
            time: humantime::format_rfc3339_micros(time).to_string(),
            direction: if frame.packet.is_received() {
                "in"
            } else {
                "out"
            },
            port: frame.packet.port,
            source,
            destination,
            opcode: transport.map_or("?".into(), |bytes| opcodes::name(bytes[0])),
            lost_before,
            fields,
        }
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            direction,
            source,
            destination,
            opcode,
            lost_before,
            ..
        } = self;
        if *lost_before != 0 {
            writeln!(out, "{lost_before} packets lost")?;
        }
        let clock = self.time.rsplit('T').next().unwrap_or_default();
        write!(
            out,
            "{clock} {direction:3} {source} > {destination} {opcode}"
        )?;
        for (name, value) in &self.fields.0 {
            match value {
                Value::Bool(_) => write!(out, " {name}"),
                Value::String(text) => write!(out, " {name}={text}"),
                number => write!(out, " {name}={number}"),
            }?;
        }
        writeln!(out)
    }
}

impl<W: Write + Send> Sink for Lines<W> {
    fn write(&mut self, frame: &Frame<'_>, lost: u64) -> Result<()> {
        let line = Line::new(frame, lost);
        match self.json {
            true => write_json(&mut self.out, &line),
            false => Ok(line.write(&mut self.out)?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn finish(&mut self, _: &Summary) -> Result<()> {
        Ok(())
    }
}
