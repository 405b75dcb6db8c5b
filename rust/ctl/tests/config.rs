// SPDX-License-Identifier: GPL-2.0

//! The configuration file, good and bad.

use crate::run;

const CLEAN: &str = "link rxe0 type rxe netdev Eth0\nlink ib0 type softib netdev lo\n";

fn check(text: &str) -> Result<String, String> {
    run("restore --dry-run -", text)
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    for typed in [
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace(' ', "\t"),
        CLEAN.replace(' ', "\u{a0}"),
        CLEAN.replace('\n', " \t\n\n  "),
        CLEAN.replace('\n', " # Bob's link\n# a comment\n"),
        CLEAN
            .replace("link", "LINK")
            .replace("type rxe", "Type RXE")
            .replace("netdev", "NetDev"),
        CLEAN.replace("type rxe netdev Eth0", "netdev Eth0 type rxe"),
        CLEAN.replace("Eth0", "\"Eth0\""),
        CLEAN.replace(" netdev lo", ""),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
    ] {
        assert_eq!(check(&typed).as_deref(), Ok(CLEAN), "{typed:?}");
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    for (line, cause) in [
        ("lnk a type softib", "expected \"link NAME"),
        ("rdma link add a type softib", "expected \"link NAME"),
        ("link", "expected \"link NAME"),
        ("link a", "\"type rxe\" or \"type softib\" is missing"),
        ("link a type", "type needs a value"),
        ("link a type siw", "the type is rxe or softib, not \"siw\""),
        ("link a type rxe", "type rxe needs \"netdev NETDEV\""),
        (
            "link a type rxe dev eth0",
            "expected type or netdev or like, not \"dev\"",
        ),
        ("link a type rxe type rxe", "type is given twice"),
        ("link a/b type softib", "\"a/b\" cannot name a link"),
        (
            "link a type rxe netdev sixteen-letters-",
            "\"sixteen-letters-\" cannot name a netdev",
        ),
        (
            "link 'a type softib",
            "a quotation mark or a backslash is left open",
        ),
        ("l\0i\0n\0k\0", "this is not plain text"),
        ("fabric a.net hcas many", "hcas \"many\" is no count"),
        (
            "fabric a.net slowdown 0",
            "slowdown \"0\" is no whole number",
        ),
        ("link a type softib like", "like needs a value"),
        (
            "link a type softib like e180",
            "e180 is neither a file nor a built-in profile",
        ),
        ("fabric /nowhere.net", "cannot read /nowhere.net"),
    ] {
        let complaint = check(&format!("{CLEAN}\n{line}\n{CLEAN}")).unwrap_err();
        let expected = format!("softibctl: standard input, line 4: {cause}");
        assert!(complaint.starts_with(&expected), "{line:?}: {complaint}");
        assert_eq!(complaint.lines().count(), 1, "{complaint}");
    }
}

#[test]
fn the_installed_file_asks_for_nothing_and_its_links_are_valid() {
    let file = include_str!("../../../scripts/packaging/softib.conf");
    assert_eq!(check(file).as_deref(), Ok(""));
    let links = check(&file.replace("#link", "link")).unwrap();
    assert_eq!(links.lines().count(), 3);
}

#[test]
fn carriage_returns_alone_are_named_in_either_kind_of_file() {
    for command in ["restore --dry-run -", "fabric show -"] {
        let complaint = run(command, "# a comment\rand the rest\r").unwrap_err();
        assert!(
            complaint.contains("line 1: a carriage return"),
            "{complaint}"
        );
    }
}
