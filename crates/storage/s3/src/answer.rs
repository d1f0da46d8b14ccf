//! Finds the error in a server's answer, and evens out what `object_store` would stumble over.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, ETAG, HeaderValue, RETRY_AFTER, TRANSFER_ENCODING};
use serde::Deserialize;

use crate::failure::{Failure, Refusal, printable};
use crate::message::{Request, Response};

/// `object_store` searches a deletion's answer for words, and panics at keys that it did not send.
/// So it gets this in place of any answer that reports no error.
const ALL_DELETED: &[u8] = b"<DeleteResult><Deleted><Key>all</Key></Deleted></DeleteResult>";

/// An `<Error>`, or a document that lists some. Its other fields echo credentials, and are not read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Document {
    #[serde(rename = "Error")]
    errors: Vec<Entry>,
    code: String,
    message: String,
    region: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Entry {
    code: String,
    message: String,
}

/// Returns the failure that the response reports, or else the response as `object_store` needs it.
pub(crate) fn check(request: &Request, mut response: Response) -> Result<Response, Failure> {
    if !response.status.is_success() {
        let document = parse(&response.body).unwrap_or_default();
        return Err(refusal(request, &response, document));
    }
    if request.url.query_pairs().any(|(name, _)| name == "delete") {
        let mut document = parse(&response.body)
            .ok_or_else(|| Failure::Lasting("the answer to a deletion is not XML".into()))?;
        document.errors.retain(|entry| entry.code != "NoSuchKey");
        if !document.code.is_empty() || !document.errors.is_empty() {
            return Err(refusal(request, &response, document));
        }
        response.body = ALL_DELETED.to_vec();
    }
    // `object_store` demands these two headers, though nothing here needs them.
    if request.method == Method::PUT {
        response.headers.insert(ETAG, HeaderValue::from_static("unused"));
    }
    if request.method == Method::GET && response.headers.contains_key(TRANSFER_ENCODING) {
        response.headers.insert(CONTENT_LENGTH, response.body.len().into());
    }
    Ok(response)
}

fn parse(body: &[u8]) -> Option<Document> {
    quick_xml::de::from_reader(body).ok()
}

fn refusal(request: &Request, response: &Response, document: Document) -> Failure {
    let Document { errors, code, message, region } = document;
    let mut entry = errors.into_iter().next().unwrap_or(Entry { code, message });
    // Some servers quote the token that they refuse.
    if let Some(Ok(token)) = request.headers.get("x-amz-security-token").map(HeaderValue::to_str) {
        entry.message = entry.message.replace(token, "(the token)");
    }
    let header = |name: &str| response.headers.get(name)?.to_str().ok();
    let is_name = |text: &&str| {
        (1..64).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    let seconds = header(RETRY_AFTER.as_str()).and_then(|text| text.parse().ok());
    Failure::Refused(Refusal {
        status: response.status,
        code: printable(entry.code.trim()),
        message: printable(&entry.message),
        has_body: !response.body.is_empty(),
        region: header("x-amz-bucket-region").or(region.as_deref()).filter(is_name).map(Into::into),
        retry_after: seconds.map(Duration::from_secs),
    })
}
