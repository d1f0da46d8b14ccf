//! Recognises a location that was probably meant as a URL or as `@FILE`, and not as a folder.
//!
//! Taken for a folder, it would keep on this machine what the user believes to be elsewhere.

use veilram_error::Error;

/// What a shell, an editor or a settings file may leave in front of a location.
const STRAY_LETTERS: &str = "\"'`‘’“”<\u{feff}\u{200b}";
const SCHEMES: [&str; 8] = ["s3", "s3a", "gs", "http", "https", "sftp", "ssh", "veilram"];
/// A message quotes at most so many letters, and nothing behind the scheme, which may be a token or
/// a password.
const MAX_QUOTED_LETTERS: usize = 24;

/// Returns the error for text that is no valid URL, unless it is plainly a folder's name.
pub(crate) fn refusal(text: &str) -> Option<Error> {
    let is_stray = |letter: char| letter.is_whitespace() || STRAY_LETTERS.contains(letter);
    let trimmed = text.trim_start_matches(is_stray);
    let is_suspect = text.contains("://")
        || trimmed.starts_with('@')
        || starts_with_scheme_or_host(trimmed)
        || lacks_only_the_colon(trimmed);
    if !is_suspect {
        return None;
    }
    let end = text.find([':', '/']).map_or(text.len(), |at| at + 1);
    let start: String = text[..end].chars().take(MAX_QUOTED_LETTERS).collect();
    Some(Error::invalid(format!(
        "a location that starts with {start:?} is not understood; write s3://bucket/prefix, \
         sftp://USER@HOST/PATH, veilram://HOST:PORT/..., or @FILE, and for a folder of that name put ./ in front"
    )))
}

/// Whether the text starts like `s3:bucket`, `user@host:path` or `[::1]:7460`, but not like
/// `backup-10:30`.
fn starts_with_scheme_or_host(text: &str) -> bool {
    let Some((before, after)) = text.split_once([':', '：']) else { return false };
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "+-._@[=".contains(letter);
    let is_digit = |letter: &char| letter.is_ascii_digit();
    let is_time = before.chars().rev().take_while(is_digit).count() >= 2
        && after.chars().take_while(is_digit).count() == 2;
    before.trim_end().chars().all(is_allowed) && !is_time
}

/// Whether the text starts like `s3//bucket` or `s3;//bucket`.
fn lacks_only_the_colon(text: &str) -> bool {
    let Some((before, _)) = text.split_once("//") else { return false };
    SCHEMES.iter().any(|scheme| before.trim_end_matches(';').eq_ignore_ascii_case(scheme))
}
