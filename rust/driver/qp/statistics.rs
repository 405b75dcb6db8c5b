// SPDX-License-Identifier: GPL-2.0

//! A QP's statistics, for `softibctl top` and `rdma resource show qp -dd`.

use kernel::{c_str, prelude::*};

use super::{Qp, Side};
use crate::{
    driver::{
        link::Endpoint,
        traffic::{self, TrafficCount},
    },
    proto::transport::Service,
    sys::{uapi, verbs::DriverDetails},
};

impl<T, Timing> Side<T, Timing> {
    /// Returns what the side has sent and received.
    fn traffic(&self) -> (TrafficCount, TrafficCount) {
        (self.io.outbox.traffic, self.received)
    }
}

impl Qp {
    fn traffic(&self) -> uapi::Traffic {
        let (mut sent, mut received) = self.send_side.lock().traffic();
        let (also_sent, also_received) = self.recv_side.lock().traffic();
        sent.merge(also_sent);
        received.merge(also_received);
        traffic::of_qp(sent, received, &self.error_counts)
    }

    pub(crate) fn info(&self) -> uapi::QpInfo {
        uapi::QpInfo {
            number: self.number(),
            port: self.port().into(),
            service: match self.initial.service {
                Service::Rc => uapi::SERVICE_RC,
                Service::Uc => uapi::SERVICE_UC,
                Service::Ud => uapi::SERVICE_UD,
            },
            state: self.state() as u32,
            traffic: self.traffic(),
        }
    }

    /// Adds the driver's details of the QP. The RDMA core shows the next PSN of each direction
    /// itself.
    pub(super) fn fill_res_entry(&self, details: &mut DriverDetails) -> Result {
        if let Some(cause) = self.cause() {
            details.text(c_str!("error"), cause.name())?;
            if let Some(status) = cause.status() {
                details.text(c_str!("status"), status.name())?;
            }
        }
        let traffic = self.traffic();
        details.number(c_str!("sent_pkts"), traffic.sent_packets)?;
        details.number(c_str!("rcvd_pkts"), traffic.received_packets)?;
        if let Some(rate) = self.pacing.congested_rate() {
            details.number(c_str!("rp_rate_kbps"), rate / 1000)?;
        }
        if self.initial.service != Service::Rc {
            return Ok(());
        }

        let send_side = self.send_side.lock();
        let progress = send_side.transport.progress();
        let attributes = send_side.transport.attributes();
        drop(send_side);
        details.number(c_str!("unacked_psn"), progress.oldest.value())?;
        details.number(c_str!("in_flight"), progress.in_flight)?;
        details.number(c_str!("window"), progress.window)?;
        details.number(c_str!("retries"), progress.retries)?;
        details.number(c_str!("retry_cnt"), attributes.retry_count)?;
        details.number(c_str!("rnr_retries"), progress.rnr_retries)?;
        details.number(c_str!("rnr_retry"), attributes.rnr_retry)?;
        details.number(c_str!("rnr_wait"), progress.awaits_receiver)?;
        details.number(c_str!("retransmissions"), traffic.retransmissions)?;
        details.number(c_str!("naks_sent"), traffic.naks_sent)?;
        details.number(c_str!("naks_rcvd"), traffic.naks_received)
    }
}
