//! A [`Store`](veilram_store::Store) in an S3 bucket. Internal: depend on `veilram` instead.
//!
//! It needs reads and listings that show every finished write, and conditional writes. It tests
//! for the latter before it makes the first.

mod answer;
mod bucket;
mod conditions;
mod credentials;
mod failure;
mod listing;
mod log;
mod message;
mod profile;
mod settings;
mod store;
mod transport;
mod variables;

use std::collections::HashMap;

pub use store::BucketStore;
use veilram_error::Result;

/// Refuses a location that is not `s3://bucket/prefix`.
pub fn check_location(location: &str) -> Result<()> {
    settings::parse(location).map(drop)
}

/// The address of the server that these variables and their profile name, unless it is Amazon's.
pub fn endpoint(variables: HashMap<String, String>) -> Result<Option<String>> {
    let variables = variables::Variables::new(variables);
    settings::endpoint(&variables, &profile::ProfileFiles::new(&variables)?.read()?)
}
