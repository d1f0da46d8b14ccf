//! The refusals that a server answers a client's request with. `docs/table-api.md` lists their codes.

use hyper::StatusCode;
use veilram_http::Refusal;

pub fn malformed(message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "malformed", message)
}

pub fn no_token() -> Refusal {
    let message = "the token is missing, wrong or revoked; ask the operator for a new one";
    Refusal::new(StatusCode::UNAUTHORIZED, "no_token", message)
}

pub fn no_export_right() -> Refusal {
    let message =
        "the token may not export; all three operators have to make it with `table allow --export`";
    Refusal::new(StatusCode::FORBIDDEN, "no_export_right", message)
}

pub fn unavailable(message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "not_serving", message)
}

pub fn too_many(message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too_many", message)
}

pub fn too_old() -> Refusal {
    let message = "so many operations came between that the servers cannot tell whether an \
                   earlier attempt of this request took effect";
    Refusal::new(StatusCode::CONFLICT, "too_old", message)
}

pub fn load_is_gone(was_evicted: bool) -> Refusal {
    let cause = match was_evicted {
        true => "there were too many loads at once: at most 64, of twice the capacity together",
        false => "the load's rows are gone, after a restart or a long pause",
    };
    Refusal::new(StatusCode::GONE, "gone", format!("{cause}; nothing changed, so load again"))
}
