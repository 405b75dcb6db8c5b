// SPDX-License-Identifier: GPL-2.0

//! The values that a reason carries, and their form as numbers.

use crate::proto::transport::{Access, QpState, Service};

/// The most values that a reason has.
pub const MAX_VALUES: usize = 5;

/// A value of a reason, which user space gets as one number.
pub(super) trait Value: Sized {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn to_word(self) -> u64 {
                u64::from(self)
            }

            fn from_word(word: u64) -> Option<Self> {
                word.try_into().ok()
            }
        }
    )*};
}

integers!(u8, u16, u32, u64);

macro_rules! attributes {
    ($($variant:ident $name:literal,)*) => {
        /// An argument of a verb, or a limit of the device. The numbers are stable, so a new one
        /// goes last.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Attribute {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        impl Attribute {
            /// Every attribute, in the order of their numbers.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// Returns the name in the verbs API.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

attributes! {
    MaxSendWr "max_send_wr",
    MaxRecvWr "max_recv_wr",
    MaxSendSge "max_send_sge",
    MaxRecvSge "max_recv_sge",
    MaxInlineData "max_inline_data",
    Cqe "cqe",
    CompVector "comp_vector",
    MaxWr "max_wr",
    MaxSge "max_sge",
    SrqLimit "srq_limit",
    PortNum "port_num",
    PkeyIndex "pkey_index",
    PathMtu "path_mtu",
    DestQpNum "dest_qp_num",
    Timeout "timeout",
    RetryCnt "retry_cnt",
    RnrRetry "rnr_retry",
    MinRnrTimer "min_rnr_timer",
    MaxRdAtomic "max_rd_atomic",
    MaxDestRdAtomic "max_dest_rd_atomic",
    QpState "qp_state",
    PathMigState "path_mig_state",
    Sl "sl",
    QpType "qp_type",
    CreateFlags "create_flags",
    SrqType "srq_type",
    AttrMask "attr_mask",
    Access "access",
    Iova "iova",
    MrType "mr_type",
    MaxNumSg "max_num_sg",
    NumSge "num_sge",
    Opcode "opcode",
    Advice "advice",
    Ah "ah",
    Cq "cq",
    Srq "srq",
    MaxPd "max_pd",
    MaxAh "max_ah",
    MaxMr "max_mr",
    MaxMw "max_mw",
    MaxCq "max_cq",
    MaxSrq "max_srq",
    MaxQp "max_qp",
    MaxMcastGrp "max_mcast_grp",
    MaxMcastQpAttach "max_mcast_qp_attach",
    Length "length",
    Uc "uc",
    Atomics "atomics",
    AtomicWrite "atomic_write",
    Flush "flush",
    MwType1 "mw_type_1",
    MwType2 "mw_type_2",
    SrqResize "srq_resize",
    ImplicitOdp "implicit_odp",
    StaticRate "static_rate",
    AltPortNum "alt_port_num",
    AltPkeyIndex "alt_pkey_index",
    AltTimeout "alt_timeout",
}

impl Value for Attribute {
    fn to_word(self) -> u64 {
        self as u64
    }

    fn from_word(word: u64) -> Option<Self> {
        Self::ALL.get(word as usize).copied()
    }
}

impl Value for Access {
    fn to_word(self) -> u64 {
        self.flags().into()
    }

    fn from_word(word: u64) -> Option<Self> {
        u32::from_word(word).map(Self::from_flags)
    }
}

impl Value for QpState {
    fn to_word(self) -> u64 {
        self as u64
    }

    fn from_word(word: u64) -> Option<Self> {
        Self::from_code(u32::from_word(word)?)
    }
}

impl Value for Service {
    fn to_word(self) -> u64 {
        self as u64
    }

    fn from_word(word: u64) -> Option<Self> {
        [Self::Rc, Self::Uc, Self::Ud].get(word as usize).copied()
    }
}
