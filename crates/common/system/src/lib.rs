//! This machine's files and memory. Internal: depend on `veilram` instead.

pub mod clock;
pub mod files;
pub mod machine;
pub mod owner;
pub mod pace;
pub mod text;
