// SPDX-License-Identifier: GPL-2.0

//! The verbs of a device: its attributes, its ports, and the creation of each kind of object.

mod capabilities;

use kernel::{
    c_str,
    prelude::*,
    sync::{
        atomic::{Full, Relaxed},
        Arc,
    },
};

use super::{
    cq::Cq,
    failures::{self, kernel_error, Creator, Scene},
    hca::{AhEntry, Hca},
    link::Link,
    mr::Mkey,
    pd::Pd,
    qp::{Qp, QpOwner},
    srq::Srq,
};
use crate::{
    proto::{
        counter::Counter,
        fabric::MadResult,
        inject::Site,
        reason::{Attribute, Effect, Failure, Reason},
        transport::{Access, Protection, SgeList},
        wire::mad::Mad,
    },
    sys::{
        net::{show_drop, Lease, NetDevice},
        region::{PageIn, Region},
        table::{Context, Entry},
        verbs::{
            self, AddressVector, Caller, CounterName, CqInitAttr, DeviceAttr, Driver, MwType,
            NodeDescription, Numbered, PortStatus, Ports, QpInitAttr, SrqAttr, Subject, Upcalls,
            UserCall, RDMA_DRIVER_RXE,
        },
    },
};

/// An address handle (AH), as the RDMA core holds it.
pub(crate) struct Ah(Entry<AhEntry>);

impl Numbered for Ah {
    fn number(&self) -> u32 {
        self.0.index()
    }
}

impl Driver for Hca<Qp> {
    type Gid = Option<Lease>;
    type Pd = Pd;
    type Ah = Ah;
    type Mr = Mkey;
    type Mw = Mkey;
    type Srq = Arc<Srq>;
    type Cq = Arc<Cq>;
    type Qp = QpOwner;
    type Refusal = Reason;

    // rdma-core's `rxe` provider serves our devices, and only the firmware version tells us apart.
    const ID: u32 = RDMA_DRIVER_RXE;
    const ABI_VERSION: u32 = 2;
    const FIRMWARE: &'static CStr = c_str!("softib");
    const MR_ACCESS: u32 = Access::from_flags(u32::MAX).flags();

    fn counter_names() -> &'static [CounterName] {
        static NAMES: [CounterName; Counter::NAMES.len()] = CounterName::array(Counter::NAMES);
        &NAMES
    }

    fn attributes(&self) -> DeviceAttr {
        capabilities::device_attr(self)
    }

    fn set_enabled(&self, enabled: bool) {
        self.disabled.xchg(!enabled, Full);
    }

    fn removed(&self) {
        self.taps.close();
        self.link.detach();
        self.registry.unlist(self);
    }

    fn renamed(&self) {
        self.link.rename(&self.device.name());
    }

    fn ports(&self) -> Ports {
        Ports {
            max_message_len: self.limits.max_msg_sz,
            ..self.attr.ports
        }
    }

    fn port_status(&self, port: u8) -> Result<PortStatus> {
        self.link.status(self, port)
    }

    fn pkey(&self, port: u8, index: u16) -> Option<u16> {
        self.link.pkey(port, index)
    }

    fn add_gid(&self, netdev: &NetDevice) -> Result<Option<Lease>> {
        self.link.add_gid(netdev)
    }

    fn change_capabilities(&self, port: u8, set: u32, clear: u32) {
        self.link.change_capabilities(port, set, clear);
    }

    fn description_changed(&self, description: &NodeDescription) {
        self.link.describe(description);
    }

    fn counter(&self, port: u8, index: usize) -> u64 {
        self.counters.read(port, index)
    }

    fn process_mad(&self, port: u8, bytes: &mut verbs::Mad) -> verbs::MadResult {
        let mut mad = Mad(*bytes);
        let result = self.link.process_mad(self, port, &mut mad);
        *bytes = mad.0;
        match result {
            MadResult::Answered => verbs::MadResult::Reply,
            MadResult::Consumed => verbs::MadResult::Consumed,
            MadResult::Dropped(reason) => {
                self.report(Scene::default(), &Failure::new(reason, Effect::Dropped));
                show_drop(bytes);
                verbs::MadResult::Consumed
            }
            MadResult::NotOurs => verbs::MadResult::NotConsumed,
        }
    }

    #[cold]
    fn refuse(&self, verb: &'static CStr, subject: Subject<'_, Self>, reason: Reason) -> Error {
        let errno = failures::errno(&reason);
        let failure = Failure::new(reason, Effect::Refused(errno));
        let report = |creator: &Creator| {
            let scene = Scene {
                creator: Some(creator),
                verb: Some(verb),
                ..Scene::default()
            };
            self.report(scene, &failure);
        };
        match subject {
            Subject::Qp(owner) => owner.qp.report_refusal(verb, &failure),
            Subject::Pd(pd) => report(&pd.creator),
            Subject::Caller(who) => report(&self.creator(who)),
        }
        Error::from_errno(i32::from(errno).wrapping_neg())
    }

    fn create_pd(&self, caller: Caller<'_>) -> Result<Pd, Reason> {
        let share = self.quotas.pds.take(Attribute::MaxPd)?;
        let creator = Arc::new(self.creator(caller), GFP_KERNEL_ACCOUNT)?;
        Ok(Pd::new(self.next_pd.fetch_add(1, Relaxed), creator, share))
    }

    fn create_ah(
        &self,
        pd: &Pd,
        address: &AddressVector,
        netdev: Option<&NetDevice>,
        context: Context,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Ah, Reason> {
        let entry = AhEntry::new(pd.number, self.path(address, netdev)?);
        // AH number zero would make the `rxe` provider put a whole address vector in each WQE.
        let most = self.limits.max_ah;
        let ah = self.ahs.insert(1..=most, entry, context).map(Ah);
        let ah = ah.map_err(|error| match error == EBUSY {
            true => Reason::TooManyObjects {
                attribute: Attribute::MaxAh,
                most,
            },
            false => kernel_error(error),
        })?;
        if let Some(user) = user {
            user.respond(&[ah.number(), 0]).map_err(kernel_error)?;
        }
        Ok(ah)
    }

    fn create_mr(
        &self,
        pd: &Pd,
        mut region: Region,
        start: u64,
        len: u64,
        access: u32,
    ) -> Result<Mkey, Reason> {
        self.taps.permit(Site::NewRegion, &pd.creator)?;
        // Only a DMA MR and an implicit ODP MR cover a whole address space.
        if len == u64::MAX {
            Attribute::ImplicitOdp.require(self.limits.implicit_odp || !region.is_on_demand())?;
        } else if len > self.limits.max_mr_size {
            return Err(Reason::OutOfRange {
                attribute: Attribute::Length,
                value: len,
                least: 0,
                most: self.limits.max_mr_size,
            });
        }
        if pd.creator.is_checked() {
            region.watch_unmapping().map_err(kernel_error)?;
        }
        let protection = Protection {
            key: 0,
            pd: pd.number,
            start,
            len,
            access: Access::from_flags(access),
        };
        let share = self.quotas.mrs.take(Attribute::MaxMr)?;
        Mkey::region(&self.mr_table, pd.creator.user, protection, region, share)
    }

    fn create_fast_mr(&self, pd: &Pd, region: Region) -> Result<Mkey, Reason> {
        self.taps.permit(Site::NewRegion, &pd.creator)?;
        let share = self.quotas.mrs.take(Attribute::MaxMr)?;
        Mkey::fast(&self.mr_table, pd.number, region, share)
    }

    fn release_mr(&self, pd: &Pd, mr: &Mkey) -> Result<(), Reason> {
        mr.check_unused()?;
        if pd.creator.is_checked() {
            for qp in self.each_qp() {
                qp.check_deregistration(pd.number, mr.number());
                kernel::task::might_sleep();
            }
        }
        Ok(())
    }

    fn create_mw(&self, pd: &Pd, kind: MwType) -> Result<Mkey, Reason> {
        let feature = match kind {
            MwType::Type1 => Attribute::MwType1,
            MwType::Type2 => Attribute::MwType2,
        };
        feature.require(capabilities::has_windows(&self.limits, kind))?;
        let share = self.quotas.mws.take(Attribute::MaxMw)?;
        Mkey::window(&self.mr_table, pd.number, pd.creator.user, kind, share)
    }

    fn prefetch(&self, pd: &Pd, sges: &[u8], how: PageIn, wait: bool) -> Result<(), Reason> {
        let workers = (!wait).then_some(&self.registry.pagers);
        self.prefetcher
            .advise(pd, SgeList::whole(sges).entries(), how, workers)
    }

    fn create_srq(
        &self,
        pd: &Pd,
        least: SrqAttr,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Arc<Srq>, Reason> {
        Attribute::MaxSrq.require(self.limits.max_srq != 0)?;
        let share = self.quotas.srqs.take(Attribute::MaxSrq)?;
        Srq::new(pd.number, least, upcalls, user, share, &self.limits)
    }

    fn create_cq(
        &self,
        request: CqInitAttr,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<Arc<Cq>, Reason> {
        if self.taps.exist() {
            self.taps
                .permit(Site::NewCq, &Creator::new(Caller::new(user.is_some())))?;
        }
        let share = self.quotas.cqs.take(Attribute::MaxCq)?;
        Cq::new(request, upcalls, user, share, self.limits.max_cqe)
    }

    fn resize_cq(&self, cq: &Arc<Cq>, entries: u32, user: &mut UserCall<'_>) -> Result<(), Reason> {
        // An adapter takes longer to resize a CQ than to send what has been posted.
        for qp in self.each_qp() {
            qp.hurry_if_on(cq);
            kernel::task::might_sleep();
        }
        cq.resize(entries, user)
    }

    fn create_qp(
        self: &Arc<Self>,
        request: QpInitAttr<'_, Self>,
        upcalls: Upcalls,
        user: Option<&mut UserCall<'_>>,
    ) -> Result<QpOwner, Reason> {
        self.taps.permit(Site::NewQp, &request.pd.creator)?;
        QpOwner::new(self, request, upcalls, user)
    }
}
