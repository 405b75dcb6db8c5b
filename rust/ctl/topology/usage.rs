// SPDX-License-Identifier: GPL-2.0

//! How much of a link is in use.

use std::collections::HashMap;

use serde::Serialize;

use super::PortName;

/// By the port that sends.
pub type Usages = HashMap<PortName, Usage>;

/// What one direction of a link has done during some time.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub bits_per_second: f64,
    /// The share of the cable's rate that this is, if it has a rate.
    pub utilisation: Option<f64>,
    /// The share of the time for which the port was held back.
    pub blocked: f64,
}
