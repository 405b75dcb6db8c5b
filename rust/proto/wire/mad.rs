// SPDX-License-Identifier: GPL-2.0

//! Management datagrams (MADs): the common header, and the formats of SMPs (IBA 14.2.1.1 and
//! 14.2.1.2).

#![expect(missing_docs, reason = "the constants have the specification's names")]

use super::{
    field::Scalar, Body, Field, Header, Lid, Packet, Psn, RouteHeaders, BTH_LEN, DEFAULT_PKEY,
    ICRC_LEN, VL15,
};

pub const MAD_LEN: usize = 256;
/// QP0, the subnet management interface (SMI), which carries SMPs.
pub const QP0: u32 = 0;
/// QP1, the general services interface (GSI), which carries GMPs.
pub const QP1: u32 = 1;
/// The well-known Q_Key of QP1.
pub const QP1_QKEY: u32 = 0x8001_0000;

/// The greatest HopCount of a directed route (IBA C14-6).
pub const MAX_HOPS: u8 = 63;

pub const BASE_VERSION: Field<u8> = Field::at(0, 8);
/// MgmtClass.
pub const CLASS: Field<u8> = Field::at(8, 8);
pub const CLASS_VERSION: Field<u8> = Field::at(16, 8);
pub const METHOD: Field<u8> = Field::at(24, 8);
/// The direction bit (D) of a directed-route SMP, which is set on the way back. Other MADs have the
/// top bit of Status here, which softib never sets.
pub const DIRECTION: Field<bool> = Field::at(32, 1);
pub const STATUS: Field<u16> = Field::at(33, 15);
/// HopPointer of a directed-route SMP.
pub const HOP_POINTER: Field<u8> = Field::at(48, 8);
/// HopCount of a directed-route SMP.
pub const HOP_COUNT: Field<u8> = Field::at(56, 8);
/// TransactionID.
pub const TRANSACTION: Field<u64> = Field::at(64, 64);
/// AttributeID.
pub const ATTRIBUTE: Field<u16> = Field::at(128, 16);
/// AttributeModifier.
pub const MODIFIER: Field<u32> = Field::at(160, 32);
/// M_Key of an SMP.
pub const M_KEY: Field<u64> = Field::at(192, 64);
/// DrSLID of a directed-route SMP.
pub const DIRECTED_SOURCE: Field<Lid> = Field::at(256, 16);
/// DrDLID of a directed-route SMP.
pub const DIRECTED_DESTINATION: Field<Lid> = Field::at(272, 16);

/// Values of MgmtClass.
pub mod class {
    /// Subn, LID-routed.
    pub const SUBNET: u8 = 0x01;
    /// SubnAdm, the class of the SA.
    pub const ADMINISTRATION: u8 = 0x03;
    /// Perf, the class of the PMA.
    pub const PERFORMANCE: u8 = 0x04;
    /// ComMgt, the class of the CM.
    pub const CONNECTION: u8 = 0x07;
    /// Subn, directed-route.
    pub const DIRECTED: u8 = 0x81;
}

/// Values of Method, together with the response bit (R).
pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const SEND: u8 = 0x03;
    pub const TRAP: u8 = 0x05;
    pub const REPORT: u8 = 0x06;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_TABLE: u8 = 0x12;
    pub const DELETE: u8 = 0x15;
    pub const RESPONSE: u8 = 0x80;
    pub const GET_RESPONSE: u8 = GET | RESPONSE;
    pub const REPORT_RESPONSE: u8 = REPORT | RESPONSE;
}

/// The Status of a response that refuses its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    Busy = 0x01,
    BadVersion = 0x04,
    UnknownMethod = 0x08,
    /// The combination of method and attribute is not supported.
    UnknownAttribute = 0x0c,
    /// A value in the attribute or in the AttributeModifier is invalid.
    InvalidValue = 0x1c,
    // The rest are the SA's class-specific codes.
    NoResources = 0x100,
    InvalidRequest = 0x200,
    NoRecords = 0x300,
    TooManyRecords = 0x400,
    InvalidGid = 0x500,
    TooFewComponents = 0x600,
}

/// The 64 bytes of attribute data in an SMP.
pub type Attribute = [u8; 64];

/// The bytes of one MAD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mad(pub [u8; MAD_LEN]);

/// A MAD with the fields of its LRH, GRH, BTH and DETH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    pub route_headers: RouteHeaders,
    pub pkey: u16,
    pub source_qp: u32,
    pub dest_qp: u32,
    pub qkey: u32,
    pub mad: Mad,
}

impl Mad {
    /// Builds a request whose BaseVersion and ClassVersion are 1, with nothing else filled in.
    pub fn new(class: u8, method: u8, attribute: u16) -> Self {
        let mut mad = Self([0; MAD_LEN]);
        mad.set(BASE_VERSION, 1);
        mad.set(CLASS, class);
        mad.set(CLASS_VERSION, 1);
        mad.set(METHOD, method);
        mad.set(ATTRIBUTE, attribute);
        mad
    }

    #[inline]
    pub fn get<T: Scalar>(&self, field: Field<T>) -> T {
        field.get(&self.0)
    }

    #[inline]
    pub fn set<T: Scalar>(&mut self, field: Field<T>, value: T) {
        field.set(&mut self.0, value);
    }

    pub fn is_smp(&self) -> bool {
        matches!(self.get(CLASS), class::SUBNET | class::DIRECTED)
    }

    /// Returns whether the MAD's method calls for a response.
    pub fn is_request(&self) -> bool {
        use method::*;
        !matches!(self.get(METHOD), SEND | TRAP | TRAP_REPRESS | RESPONSE..)
    }

    /// Returns true for a Set and false for a Get. Refuses any other method, and any BaseVersion or
    /// ClassVersion but 1, as the SMA and the PMA do.
    pub fn sets(&self) -> Result<bool, Refused> {
        match (
            self.get(BASE_VERSION),
            self.get(CLASS_VERSION),
            self.get(METHOD),
        ) {
            (1, 1, method::GET) => Ok(false),
            (1, 1, method::SET) => Ok(true),
            (1, 1, _) => Err(Refused::UnknownMethod),
            _ => Err(Refused::BadVersion),
        }
    }

    /// Turns a request into its response. A Set is answered by a GetResp, and a directed-route SMP
    /// gets its direction bit.
    pub fn respond(&mut self, outcome: Result<(), Refused>) {
        let method = match self.get(METHOD) {
            method::SET => method::GET,
            other => other,
        };
        self.set(METHOD, method | method::RESPONSE);
        self.set(DIRECTION, self.get(CLASS) == class::DIRECTED);
        self.set(STATUS, outcome.err().map_or(0, |refused| refused as u16));
    }

    /// Returns the attribute data of an SMP.
    pub fn attribute(&self) -> Attribute {
        self.0[64..].first_chunk().copied().unwrap_or([0; 64])
    }

    pub fn set_attribute(&mut self, attribute: &Attribute) {
        self.0[64..128].copy_from_slice(attribute);
    }

    /// Returns InitialPath: the port by which a directed-route SMP leaves each node, from index 1
    /// on.
    pub fn initial_path(&mut self) -> &mut [u8] {
        &mut self.0[128..192]
    }

    /// Returns ReturnPath: the port by which a directed-route SMP has entered each node.
    pub fn return_path(&mut self) -> &mut [u8] {
        &mut self.0[192..]
    }
}

impl Datagram {
    /// Bytes in the packet, from BTH to ICRC.
    pub const LEN: usize = BTH_LEN + 8 + MAD_LEN + ICRC_LEN;

    /// Addresses an SMP from one LID to another, on VL15 and between QP0s.
    pub fn smp(source: Lid, destination: Lid, mad: Mad) -> Self {
        Self {
            route_headers: RouteHeaders {
                slid: source,
                dlid: destination,
                sl: 0,
                vl: VL15,
                grh: None,
            },
            pkey: DEFAULT_PKEY,
            source_qp: QP0,
            dest_qp: QP0,
            qkey: 0,
            mad,
        }
    }

    /// Addresses a GMP from one LID to another, between QP1s and in the default partition.
    pub fn gmp(source: Lid, destination: Lid, mad: Mad) -> Self {
        let smp = Self::smp(source, destination, mad);
        Self {
            route_headers: RouteHeaders {
                vl: 0,
                ..smp.route_headers
            },
            source_qp: QP1,
            dest_qp: QP1,
            qkey: QP1_QKEY,
            ..smp
        }
    }

    /// Parses a packet from BTH to ICRC, if it is a UD SEND that holds a MAD.
    pub fn parse(route_headers: RouteHeaders, packet: &[u8; Self::LEN]) -> Option<Self> {
        let Packet { header, payload } = Packet::parse(&packet[..Self::LEN - ICRC_LEN]).ok()?;
        let Body::Datagram {
            qkey, source_qp, ..
        } = header.body
        else {
            return None;
        };
        let mad = Mad(payload.try_into().ok()?);
        Some(Self {
            route_headers,
            pkey: header.pkey,
            source_qp,
            dest_qp: header.dest_qp,
            qkey,
            mad,
        })
    }

    /// Returns the packet from its BTH on, with zeros for the ICRC.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let header = Header {
            pkey: self.pkey,
            dest_qp: self.dest_qp,
            psn: Psn::default(),
            unreliable: false,
            solicited: false,
            mig_req: true,
            ack_request: false,
            body: Body::Datagram {
                qkey: self.qkey,
                source_qp: self.source_qp,
                immediate: None,
            },
        };
        let mut packet = [0; Self::LEN];
        header.encode(MAD_LEN as u32, &mut packet);
        packet[Self::LEN - ICRC_LEN - MAD_LEN..Self::LEN - ICRC_LEN].copy_from_slice(&self.mad.0);
        packet
    }

    /// Addresses the datagram to its sender, by swapping LIDs, GIDs and QP numbers.
    pub fn reverse(&mut self) {
        self.route_headers = self.route_headers.reversed();
        core::mem::swap(&mut self.source_qp, &mut self.dest_qp);
    }
}

/// Returns as much of `text` as fits a NodeDescription, and zeros after it.
pub fn padded(mut text: impl Iterator<Item = u8>) -> Attribute {
    core::array::from_fn(|_| text.next().unwrap_or(0))
}
