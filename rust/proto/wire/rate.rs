// SPDX-License-Identifier: GPL-2.0

//! A link's width and speed, and their codes in PortInfo and in the SA's records.

use core::fmt;

use super::{mad::Attribute, subnet::port_info::*};

/// A link's width, numbered by its bit in PortInfo:LinkWidthActive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants have the specification's names")]
pub enum Width {
    X1 = 1,
    X2 = 16,
    X4 = 2,
    X8 = 4,
    X12 = 8,
}

/// The speed of a lane, from slowest to fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the variants have the specification's names")]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    /// Mellanox's own speed, which PortInfo shows as QDR.
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
}

/// A link's width and speed, written as `ibnetdiscover` does, such as `4xQDR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The number of lanes.
    pub width: Width,
    /// The speed of each lane.
    pub speed: Speed,
}

/// A set of speeds: the bits of LinkSpeed, then those of LinkSpeedExt, and then one for XDR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speeds(u8);

/// The bit of XDR in the fields of LinkSpeedExt2.
const XDR: u8 = 2;

/// The codes of PathRecord:Rate and MCMemberRecord:Rate with their Mb/s, from slowest to fastest.
const CODES: [(u8, u32); 24] = [
    (2, 2_500),
    (5, 5_000),
    (3, 10_000),
    (11, 14_000),
    (6, 20_000),
    (15, 25_000),
    (19, 28_000),
    (4, 30_000),
    (7, 40_000),
    (20, 50_000),
    (12, 56_000),
    (8, 60_000),
    (9, 80_000),
    (16, 100_000),
    (13, 112_000),
    (10, 120_000),
    (14, 168_000),
    (17, 200_000),
    (18, 300_000),
    (21, 400_000),
    (22, 600_000),
    (23, 800_000),
    (24, 1_200_000),
    (25, 1_600_000),
];

impl Width {
    /// Every width, from narrowest to widest.
    pub const ALL: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];

    /// Returns the widest width whose bit is in `mask`.
    pub fn best(mask: u8) -> Option<Self> {
        Self::ALL.into_iter().rfind(|&each| mask & each as u8 != 0)
    }

    /// Returns the number of lanes.
    pub fn lanes(self) -> u8 {
        match self {
            Self::X1 => 1,
            Self::X2 => 2,
            Self::X4 => 4,
            Self::X8 => 8,
            Self::X12 => 12,
        }
    }

    /// Returns PortInfo:LinkWidthSupported for a port of this width. Only a 2X port supports 2X.
    pub fn with_narrower(self) -> u8 {
        let bit = self as u8;
        match self {
            Self::X2 => bit | Self::X1 as u8,
            _ => bit | bit.saturating_sub(1),
        }
    }
}

impl Speed {
    /// Each speed with its name, its bit in [`Speeds`] and its Mb/s as PathRecord:Rate counts them.
    const ALL: [(Self, &'static str, u8, u32); 9] = [
        (Self::Sdr, "SDR", 1 << 0, 2_500),
        (Self::Ddr, "DDR", 1 << 1, 5_000),
        (Self::Qdr, "QDR", 1 << 2, 10_000),
        (Self::Fdr10, "FDR10", 1 << 2, 10_000),
        (Self::Fdr, "FDR", 1 << 3, 14_000),
        (Self::Edr, "EDR", 1 << 4, 25_000),
        (Self::Hdr, "HDR", 1 << 5, 50_000),
        (Self::Ndr, "NDR", 1 << 6, 100_000),
        (Self::Xdr, "XDR", 1 << 7, 200_000),
    ];

    /// Returns the speed's bit in the verbs API, as in the kernel's `enum ib_port_speed`.
    pub fn code(self) -> u16 {
        1u16.wrapping_shl(self as u32)
    }

    /// Returns the speeds that a port of this speed supports: itself and all slower ones.
    pub fn with_slower(self) -> Speeds {
        let (_, _, bit, _) = self.row();
        Speeds(bit | bit.saturating_sub(1))
    }

    fn row(self) -> (Self, &'static str, u8, u32) {
        let row = Self::ALL.get(self as usize);
        row.copied().unwrap_or(Self::ALL[0])
    }
}

impl Speeds {
    /// Makes a set from the values of LinkSpeed, LinkSpeedExt and LinkSpeedExt2.
    pub fn from_fields([plain, extended, second]: [u8; 3]) -> Self {
        Self((plain & 0x7) | ((extended & 0xf) << 3) | ((second & XDR) << 6))
    }

    /// Returns the set as values of LinkSpeed, LinkSpeedExt and LinkSpeedExt2.
    pub fn fields(self) -> [u8; 3] {
        [self.0 & 0x7, (self.0 >> 3) & 0xf, (self.0 >> 6) & XDR]
    }

    /// Returns the speeds that are in both sets.
    pub fn common(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Returns the fastest speed of the set. That is never FDR10, which shares the bit of QDR.
    pub fn best(self) -> Option<Speed> {
        let is_in = |&&(speed, _, bit, _): &&_| speed != Speed::Fdr10 && self.0 & bit != 0;
        Speed::ALL.iter().rfind(is_in).map(|row| row.0)
    }
}

impl Default for Rate {
    fn default() -> Self {
        Self {
            width: Width::X4,
            speed: Speed::Qdr,
        }
    }
}

impl Rate {
    /// The codes of PathRecord:Rate, from slowest to fastest.
    pub const SCALE: [u8; CODES.len()] = {
        let (mut scale, mut codes) = ([0; CODES.len()], CODES.as_slice());
        let mut rest: &mut [u8] = &mut scale;
        while let ([place, after @ ..], [(code, _), more @ ..]) = (rest, codes) {
            (*place, rest, codes) = (*code, after, more);
        }
        scale
    };

    /// Parses a rate such as `4xQDR`, in upper or lower case.
    pub fn parse(text: &str) -> Option<Self> {
        let (lanes, name) = text.split_once(['x', 'X'])?;
        let lanes: u8 = lanes.parse().ok()?;
        let mut speeds = Speed::ALL.iter();
        Some(Self {
            width: Width::ALL.into_iter().find(|each| each.lanes() == lanes)?,
            speed: speeds.find(|row| row.1.eq_ignore_ascii_case(name))?.0,
        })
    }

    /// Returns the rate with these codes of the verbs API: `active_speed` and `active_width`.
    pub fn from_verbs(speed: u16, width: u8) -> Option<Self> {
        let mut speeds = Speed::ALL.iter().map(|row| row.0);
        Some(Self {
            width: Width::best(width)?,
            speed: speeds.find(|each| each.code() == speed)?,
        })
    }

    /// Returns the Mb/s of a code of PathRecord:Rate, which `static_rate` uses too.
    pub fn megabits_of(code: u8) -> Option<u32> {
        CODES.iter().find(|row| row.0 == code).map(|row| row.1)
    }

    /// Returns the active width and speed in a PortInfo.
    pub fn of(info: &Attribute) -> Self {
        let speeds = Speeds::from_fields(SPEEDS_ACTIVE.map(|field| field.get(info)));
        Self {
            width: Width::best(WIDTH_ACTIVE.get(info)).unwrap_or(Width::X1),
            speed: speeds.best().unwrap_or(Speed::Sdr),
        }
    }

    /// Writes the rate into a PortInfo as its active width and speed. Beside an extended speed,
    /// LinkSpeedActive says QDR.
    pub fn activate(self, info: &mut Attribute) {
        let [_, extended, second] = Speeds(self.speed.row().2).fields();
        let plain = self.speed.min(Speed::Qdr).row().2;
        for (field, value) in SPEEDS_ACTIVE.into_iter().zip([plain, extended, second]) {
            field.set(info, value);
        }
        WIDTH_ACTIVE.set(info, self.width as u8);
    }

    /// Returns the rate in Mb/s, as PathRecord:Rate counts them.
    pub fn megabits(self) -> u32 {
        self.speed.row().3.saturating_mul(self.width.lanes().into())
    }

    /// Returns the code of the fastest PathRecord:Rate that a link of this rate can carry.
    pub fn code(self) -> u8 {
        let fitting = CODES.iter().rfind(|row| row.1 <= self.megabits());
        fitting.unwrap_or(&CODES[0]).0
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width.lanes(), self.speed.row().1)
    }
}
