// SPDX-License-Identifier: GPL-2.0

//! Tests of the protocol, through its public interface.

mod access;
mod administration;
mod agents;
mod batcher;
mod check;
mod checksums;
mod coalescer;
mod congestion;
mod datagrams;
mod direct_copy;
mod errors;
mod failure_log;
mod fifo;
mod flush;
mod forwarding;
mod gso;
mod headers;
mod injection;
mod ip_udp;
mod keys;
mod last_tx_cpu;
mod membership;
mod numbering;
mod ownership;
mod pacing;
mod paging;
mod pair;
mod performance;
mod permutation;
mod properties;
mod psn_window;
mod queue_limit;
mod rates;
mod records;
mod recovery;
mod requester;
mod responder;
mod resting;
mod ring;
mod states;
mod sweeps;
mod switched;
mod traps;
mod unreliable;
