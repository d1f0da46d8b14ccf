//! Tables of secret rows: joins, filters, and totals by group.
//!
//! ```
//! use veilram::mpc::frame::{Aggregate, Cell, How, Kind, Statistic, Unique};
//!
//! let tables = veilram::mpc::run_local(3, |party| {
//!     let email = ("email", Kind::Text { length: 64, folds_case: true });
//!     let staff = party.frame(0, &[email.clone()], vec![vec!["a@x".into(), "b@x".into(), "c@x".into()]])?;
//!     let pay = vec![vec!["B@x".into(), "c@x".into()], vec![30.into(), 12.into()]];
//!     let pay = party.frame(1, &[email, ("pay", Kind::Integer { bits: 32 })], pay)?;
//!     let total = Aggregate { name: "total", column: "pay", statistic: Statistic::Sum };
//!     let both = staff.merge(&pay, &["email"], How::Inner, Unique::Both)?;
//!     party.reveal_frame(&both.group(&[], &[total], 2)?)
//! })?;
//! assert_eq!(tables[0].rows, [[Cell::from(42)]]);
//! # Ok::<(), veilram::Error>(())
//! ```

pub use veilram_columns::{
    Aggregate, Cell, Frame, How, Kind, MIN_COUNT, Operator, Series, Statistic, Table, Unique,
};
