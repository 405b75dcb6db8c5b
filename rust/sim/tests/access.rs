// SPDX-License-Identifier: GPL-2.0

//! What a key allows.

use softib::proto::{
    transport::{Access, Fault, Grant},
    wire::Range,
};

const GRANT: Grant = Grant {
    key: 0x1234,
    domain: 9,
    start: 0x1000,
    len: 0x100,
    access: Access::REMOTE_READ,
};

fn admit(grant: Grant, address: u64, len: u32) -> Result<u64, Fault> {
    let key = grant.key;
    grant.admit(9, Range { key, address, len }, Access::REMOTE_READ)
}

#[test]
fn a_range_must_lie_inside_its_region() {
    assert_eq!(admit(GRANT, 0x1000, 0x100), Ok(0));
    assert_eq!(admit(GRANT, 0x10ff, 1), Ok(0xff));
    for (address, len) in [(0xfff, 1), (0xfff, 2), (0x1000, 0x101), (0x1100, 1)] {
        assert_eq!(
            admit(GRANT, address, len),
            Err(Fault::Denied),
            "{address:#x}"
        );
    }
}

#[test]
fn a_range_cannot_wrap_into_its_region() {
    assert_eq!(admit(GRANT, u64::MAX, 0x1002), Err(Fault::Denied));
    assert_eq!(admit(GRANT, 0x1001, u32::MAX), Err(Fault::Denied));
    let everything = Grant {
        start: 0,
        len: u64::MAX,
        ..GRANT
    };
    assert_eq!(admit(everything, u64::MAX - 1, 1), Ok(u64::MAX - 1));
    assert_eq!(admit(everything, u64::MAX - 1, 3), Err(Fault::Denied));
}

#[test]
fn key_domain_and_kind_must_all_match() {
    let admit = |key, domain, access| {
        let (address, len) = (0x1008, 8);
        GRANT.admit(domain, Range { key, address, len }, access)
    };
    assert_eq!(admit(0x1234, 9, Access::LOCAL_READ), Ok(8));
    assert_eq!(admit(0x1235, 9, Access::LOCAL_READ), Err(Fault::Denied));
    assert_eq!(admit(0x1234, 8, Access::LOCAL_READ), Err(Fault::Denied));
    for access in [
        Access::LOCAL_WRITE,
        Access::REMOTE_WRITE,
        Access::REMOTE_ATOMIC,
        Access::REMOTE_READ | Access::REMOTE_WRITE,
    ] {
        assert_eq!(admit(0x1234, 9, access), Err(Fault::Denied), "{access:?}");
    }
}
