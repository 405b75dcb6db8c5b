// SPDX-License-Identifier: GPL-2.0

//! The open files of `/dev/softib`, which are called providers. `softib.h` describes what they do.

mod listing;
mod registration;

use kernel::{
    c_str,
    fs::File,
    new_mutex,
    prelude::*,
    static_lock_class,
    sync::{poll::PollTable, Arc, Mutex},
    uaccess::UserSliceWriter,
};

use self::registration::Registration;
use super::{
    failures::Check,
    hca::{Events, Registry},
    qp::Qp,
    tap::Report,
};
use crate::sys::{
    compat::{PollCondVarBox, SetOnce},
    misc::{self, MiscFile, Readiness},
    owner::Owner,
    uapi::{self, Event},
};

#[pin_data]
pub(super) struct Provider {
    registry: Arc<Registry<Qp>>,
    events: Owner<Events>,
    changed: Arc<PollCondVarBox>,
    registration: SetOnce<Registration>,
    check: SetOnce<Arc<Check>>,
    /// Serialises reads, so that an event or a packet is neither read twice nor lost to a page
    /// fault. It is also held while a tap is registered or a check begun.
    #[pin]
    reader: Mutex<()>,
}

impl Provider {
    /// Moves the oldest event to `into`. Returns whether there was one.
    fn read_event(&self, into: &mut UserSliceWriter) -> Result<bool> {
        let _reader = self.reader.lock();
        let Some(event) = self.events.oldest() else {
            return Ok(false);
        };
        into.write(&event)?;
        self.events.drop_oldest();
        Ok(true)
    }

    fn register(
        &self,
        make: impl FnOnce(&Registry<Qp>, Arc<PollCondVarBox>) -> Result<Registration>,
    ) -> Result {
        if !misc::may_administer() {
            return Err(EPERM);
        }
        let _turn = self.reader.lock();
        if self.registration.as_ref().is_some() {
            return Err(EBUSY);
        }
        self.registration
            .populate(make(&self.registry, self.changed.clone())?);
        Ok(())
    }

    fn begin_check(&self, argument: UserPtr) -> Result {
        let request = listing::read_request(argument)?;
        let _turn = self.reader.lock();
        if self.check.as_ref().is_some() {
            return Err(EBUSY);
        }
        self.check.populate(self.registry.checks.begin(&request)?);
        Ok(())
    }

    fn read_packets(&self, report: &Report, file: &File, into: &mut UserSliceWriter) -> Result {
        // Another reader may take the packets that we waited for.
        while report.wait(file)? {
            let _turn = self.reader.lock();
            if report.read(into)? {
                break;
            }
        }
        Ok(())
    }
}

impl MiscFile for Provider {
    type Context = Arc<Registry<Qp>>;

    const NAME: &'static CStr = c_str!("softib");
    /// Anybody may list the HCAs, as anybody may in sysfs.
    const MODE: u16 = 0o666;

    fn open(registry: &Arc<Registry<Qp>>) -> Result<Arc<Self>> {
        let changed = PollCondVarBox::new(c_str!("softib_provider"), static_lock_class!())?;
        let changed = Arc::new(changed, GFP_KERNEL_ACCOUNT)?;
        let provider = try_pin_init!(Self {
            registry: registry.clone(),
            events: Events::new(changed.clone())?,
            changed,
            registration: SetOnce::new(),
            check: SetOnce::new(),
            reader <- new_mutex!(()),
        });
        let provider = Arc::pin_init(provider, GFP_KERNEL_ACCOUNT)?;
        registry.providers.lock().push(provider.events.handle())?;
        Ok(provider)
    }

    fn release(&self) {
        if let Some(registration) = self.registration.as_ref() {
            registration.stop(&self.registry);
        }
        if let Some(check) = self.check.as_ref() {
            self.registry.checks.end(check, &self.registry.reclaimer);
        }
        let mut providers = self.registry.providers.lock();
        if let Some(unlinked) = providers.remove(|listed| self.events.has_handle(listed)) {
            unlinked.retire(&self.registry.reclaimer);
        }
    }

    fn read(&self, file: &File, into: &mut UserSliceWriter) -> Result {
        if let Some(registration) = self.registration.as_ref() {
            return self.read_packets(&registration.report, file, into);
        }
        if into.len() < size_of::<Event>() {
            return Err(EINVAL);
        }
        // Another reader may take the event that we waited for.
        while !self
            .events
            .wait(file)
            .and_then(|()| self.read_event(into))?
        {}
        // What has been read is returned, even if the rest of the buffer is bad.
        while into.len() >= size_of::<Event>() && self.read_event(into) == Ok(true) {}
        Ok(())
    }

    fn poll(&self, file: &File, table: PollTable<'_>) -> Readiness {
        table.register_wait(file, &self.changed);
        if let Some(registration) = self.registration.as_ref() {
            return registration.report.readiness();
        }
        self.events.readiness()
    }

    fn ioctl(&self, command: u32, argument: UserPtr) -> Result {
        let registration = self.registration.as_ref().ok_or(ENOENT);
        let check = self.check.as_ref().map(|check| &**check);
        match command {
            uapi::IOCTL_PROGRESS => {
                listing::write_answer(argument, &registration?.report.progress())
            }
            uapi::IOCTL_STOP => registration.map(|registration| registration.stop(&self.registry)),
            uapi::IOCTL_LIST_FAILURES if check.is_some() || !self.events.have_ended() => {
                listing::list_failures(&self.registry, check, argument)
            }
            _ if self.events.have_ended() => Err(ENODEV),
            uapi::IOCTL_CAPTURE => self
                .register(|registry, changed| Registration::capture(registry, changed, argument)),
            uapi::IOCTL_INJECT => {
                self.register(|registry, changed| Registration::inject(registry, changed, argument))
            }
            uapi::IOCTL_LIST_HCAS => listing::list_hcas(&self.registry, argument),
            uapi::IOCTL_CHECK => self.begin_check(argument),
            uapi::IOCTL_LIST_QPS => listing::list_qps(&self.registry, argument),
            uapi::IOCTL_LIST_PORTS => {
                listing::list(argument, || self.registry.subnet.describe_ports())
            }
            uapi::IOCTL_LIST_DEPENDENCIES => {
                listing::list(argument, || self.registry.subnet.describe_dependencies())
            }
            uapi::IOCTL_WATCH_PORTS => {
                self.events.watch_ports();
                Ok(())
            }
            uapi::IOCTL_SM_STATUS => listing::sm_status(&self.registry, argument),
            uapi::IOCTL_SM_SWEEP if !misc::may_administer() => Err(EPERM),
            uapi::IOCTL_SM_SWEEP => self.registry.subnet.request_sweep(),
            _ => Err(ENOTTY),
        }
    }
}
