//! How a location is written, and what `ssh` is given for it.

use veilram_error::ErrorKind;

use crate::{SftpLocation, ssh};

#[test]
fn a_location_is_taken_apart_and_shown_in_one_way() {
    for (written, shown, folder, arguments) in [
        ("nas/a//b/./", "nas/a/b", "/a/b", "-s -- nas sftp"),
        ("me@nas:22/~/v", "me@nas:22/~/v", "./v", "-p 22 -l me -s -- nas sftp"),
        ("a@b.c@[::1]:7/~v", "a@b.c@[::1]:7/~v", "/~v", "-p 7 -l a@b.c -s -- ::1 sftp"),
        ("nas/~/", "nas/~", ".", "-s -- nas sftp"),
    ] {
        let location: SftpLocation = format!("sftp://{written}").parse().unwrap();
        assert_eq!(location.to_string(), format!("sftp://{shown}"));
        assert_eq!(location.folder(), folder);
        assert!(ssh::arguments(&location).join(" ").ends_with(&format!("=none {arguments}")));
    }
}

#[test]
fn a_bad_location_is_refused_without_being_quoted() {
    for (written, cause) in [
        ("me:secret@nas/v", "password"),
        ("me:secret/x@nas/v", "port"),
        ("-secret@nas/v", "user"),
        ("@nas/v", "user"),
        ("-secret/v", "host"),
        ("a;secret/v", "host"),
        ("[secret]/v", "host"),
        ("/v", "host"),
        ("nas:0/v", "port"),
        ("nas:/v", "port"),
        ("nas", "path"),
        ("nas/", "path"),
        ("nas/secret\n", "control"),
    ] {
        let error = format!("sftp://{written}").parse::<SftpLocation>().unwrap_err();
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(message.contains(cause) && !message.contains("secret"), "{written}: {message}");
    }
}
