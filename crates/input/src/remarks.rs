//! What the user should be told about how a file was read.

use std::fmt::Display;

/// Each is remarked on once, so that remarks do not grow with the file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Topic {
    Encoding,
    Title,
    Header,
    RepeatedHeader,
    ShortRow,
    SpacedKey,
    SpacedColumns,
}

#[derive(Default)]
pub(crate) struct Remarks {
    topics: Vec<Topic>,
    texts: Vec<String>,
}

impl Remarks {
    pub fn add(&mut self, topic: Topic, text: impl Display) {
        if !self.topics.contains(&topic) {
            self.topics.push(topic);
            self.texts.push(text.to_string());
        }
    }

    pub fn texts(&self) -> &[String] {
        &self.texts
    }
}
