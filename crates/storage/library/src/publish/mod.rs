//! Changing the collection: the owner's `publish`, and readers' uploads.
//!
//! A change appends a padded volume to the master, and never touches an older one. A patch in place would show
//! the store which file it was.

mod changes;
mod documents;
mod draft;
mod owner;
mod previous;
mod summary;
mod switch;
mod upload;

pub use self::changes::{Changes, Open};
pub use self::documents::{Document, Documents};
pub use self::owner::Publication;
pub(crate) use self::previous::Previous;
pub use self::summary::{Classes, Summary};
pub(crate) use self::upload::Amendment;
