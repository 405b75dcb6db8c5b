// SPDX-License-Identifier: GPL-2.0

//! What `fabric tunnel` refuses before it looks at the kernel.

use crate::run;

#[test]
fn a_bad_request_is_refused_with_its_cause() {
    for (options, input, complaint) in [
        ("--to 127.0.0.1", "", "<NODE/PORT>"),
        ("a/1 --token 12345678", "", "--to"),
        ("a/1 --remove --port 5", "", "cannot be used with"),
        ("a/1 --to 127.0.0.1:0", "", "from 1 to 65535"),
        ("a/1 --to 0.0.0.0", "", "not the address of one machine"),
        ("a/1 --to fe80::1", "", "link-local"),
        (
            "a/1 --to 127.0.0.1 --token secret",
            "",
            "8 to 32 characters, not 6",
        ),
        (
            "a/1 --to 127.0.0.1 --token-file -",
            "\n",
            "standard input has no token",
        ),
        (
            "a/1 --to 127.0.0.1 --token-file -",
            "secret words\n",
            "line 1: a token has only",
        ),
        (
            "a/1 --to 127.0.0.1 --token-file -",
            "secret-1\nsecret-2\n",
            "line 2: expected nothing",
        ),
    ] {
        let said = run(&format!("fabric tunnel {options}"), input).unwrap_err();
        assert!(
            said.contains(complaint) && !said.contains("secret"),
            "{options}: {said}"
        );
    }
}
