// SPDX-License-Identifier: GPL-2.0

//! The capabilities and limits that an HCA reports in `query_device`.

use crate::{
    driver::{hca::Hca, qp::Qp},
    proto::{limits::Limits, wire::subnet::node_info::NO_VENDOR},
    sys::{
        plain::flag,
        verbs::{capability::*, DeviceAttr, MwType},
    },
};

const DEVICE_CAPS: u64 = (IB_DEVICE_BAD_PKEY_CNTR
    | IB_DEVICE_BAD_QKEY_CNTR
    | IB_DEVICE_CURR_QP_STATE_MOD
    | IB_DEVICE_PORT_ACTIVE_EVENT
    | IB_DEVICE_SYS_IMAGE_GUID
    | IB_DEVICE_RC_RNR_NAK_GEN
    | IB_DEVICE_MEM_MGT_EXTENSIONS) as u64;

/// The vendor id of a device that has dropped `rdma_rxe`'s. Its first byte marks it as locally
/// administered, so it is no vendor's OUI.
const LOCAL_VENDOR: u32 = 0x02_5349;

/// The local CA ACK delay: a request is answered within 4.096 µs × 2^15, or about 130 ms.
const ACK_DELAY: u8 = 15;

pub(super) fn has_windows(limits: &Limits, kind: MwType) -> bool {
    limits.max_mw != 0
        && match kind {
            MwType::Type1 => limits.mw_type_1,
            MwType::Type2 => limits.mw_type_2,
        }
}

fn optional_caps(hca: &Hca<Qp>) -> u64 {
    let limits = &hca.limits;
    (flag(hca.attr.has_checksum_offload, IB_DEVICE_UD_IP_CSUM)
        | flag(hca.attr.has_path_migration, IB_DEVICE_AUTO_PATH_MIG)
        | flag(limits.srq_resize, IB_DEVICE_SRQ_RESIZE)
        | flag(has_windows(limits, MwType::Type1), IB_DEVICE_MEM_WINDOW)
        | flag(
            has_windows(limits, MwType::Type2),
            IB_DEVICE_MEM_WINDOW_TYPE_2B,
        )
        | flag(
            limits.flush,
            IB_DEVICE_FLUSH_GLOBAL | IB_DEVICE_FLUSH_PERSISTENT,
        )
        | flag(limits.atomic_write, IB_DEVICE_ATOMIC_WRITE)) as u64
}

/// Every operation that RC, UC and UD have works on ODP MRs.
fn odp_caps(limits: &Limits) -> [u32; 3] {
    let ud = IB_ODP_SUPPORT_SEND
        | IB_ODP_SUPPORT_RECV
        | flag(limits.max_srq != 0, IB_ODP_SUPPORT_SRQ_RECV);
    let uc = ud | IB_ODP_SUPPORT_WRITE;
    let rc = uc
        | IB_ODP_SUPPORT_READ
        | flag(limits.atomics, IB_ODP_SUPPORT_ATOMIC)
        | flag(limits.flush, IB_ODP_SUPPORT_FLUSH)
        | flag(limits.atomic_write, IB_ODP_SUPPORT_ATOMIC_WRITE);
    [rc, flag(limits.uc, uc), ud]
}

pub(super) fn device_attr(hca: &Hca<Qp>) -> DeviceAttr {
    let limits = &hca.limits;
    DeviceAttr {
        vendor_id: if limits.rxe_vendor_id {
            NO_VENDOR
        } else {
            LOCAL_VENDOR
        },
        sys_image_guid: hca.attr.system_guid.unwrap_or(hca.guid()),
        device_cap_flags: DEVICE_CAPS | optional_caps(hca),
        atomic_cap: flag(limits.atomics, IB_ATOMIC_HCA),
        odp_caps: limits.odp.then(|| odp_caps(limits)),
        implicit_odp: limits.implicit_odp,
        local_ca_ack_delay: ACK_DELAY,
        max_pkeys: hca.attr.max_pkeys,
        fast_reg_pages: 512,
        max_mr_size: limits.max_mr_size,
        max_pd: limits.max_pd,
        max_ah: limits.max_ah,
        max_mr: limits.max_mr,
        max_mw: limits.max_mw,
        max_cq: limits.max_cq,
        max_srq: limits.max_srq,
        max_qp: limits.max_qp,
        max_qp_wr: limits.max_qp_wr,
        max_send_sge: limits.max_send_sge,
        max_recv_sge: limits.max_recv_sge,
        max_sge_rd: limits.max_sge_rd,
        max_qp_rd_atom: limits.max_qp_rd_atom,
        max_qp_init_rd_atom: limits.max_qp_init_rd_atom,
        max_cqe: limits.max_cqe,
        max_srq_wr: limits.max_srq_wr,
        max_srq_sge: limits.max_srq_sge,
        max_mcast_grp: limits.max_mcast_grp,
        max_mcast_qp_attach: limits.max_mcast_qp_attach,
    }
}
