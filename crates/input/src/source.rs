//! A window onto a file's text, which knows the line that it is at.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use veilram_base::text::Stream;
use veilram_base::{Error, Result};

use crate::{ROW_LIMIT, fault};

pub(crate) const LINE_ENDS: [char; 2] = ['\r', '\n'];

#[derive(Clone, Copy)]
struct Position {
    offset: usize,
    line: u64,
    is_after_cr: bool,
}

impl Position {
    const START: Self = Self { offset: 0, line: 1, is_after_cr: false };

    fn pass(&mut self, bytes: &[u8]) {
        self.offset += bytes.len();
        for &byte in bytes {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.is_after_cr));
            self.is_after_cr = byte == b'\r';
        }
    }
}

pub(crate) struct Source {
    name: PathBuf,
    stream: Stream<Box<dyn Read + Send>>,
    total_bytes: Option<u64>,
    window: String,
    position: Position,
    /// Where a look ahead began. The text from there on is kept.
    mark: Option<Position>,
    /// What follows the window, once that is known: the end of the file, or a failure.
    end: Option<Result<()>>,
}

impl Source {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self::new(Path::new("standard input"), Box::new(io::stdin())));
        }
        let file = File::open(path).map_err(|cause| unreadable(path, cause))?;
        let metadata = file.metadata().map_err(|cause| unreadable(path, cause))?;
        if metadata.is_dir() {
            return Err(Error::invalid(format!("{} is a folder; name a file", path.display())));
        }
        let total_bytes = metadata.is_file().then_some(metadata.len());
        Ok(Self { total_bytes, ..Self::new(path, Box::new(file)) })
    }

    /// Text that is in memory already.
    pub fn whole(name: &Path, text: String) -> Self {
        Self { window: text, end: Some(Ok(())), ..Self::new(name, Box::new(io::empty())) }
    }

    fn new(name: &Path, reader: Box<dyn Read + Send>) -> Self {
        Self {
            name: name.to_owned(),
            stream: Stream::new(reader),
            total_bytes: None,
            window: String::new(),
            position: Position::START,
            mark: None,
            end: None,
        }
    }

    /// The text ahead, as far as it is decoded.
    pub fn text(&self) -> &str {
        &self.window[self.position.offset..]
    }

    pub fn line(&self) -> u64 {
        self.position.line
    }

    pub fn progress(&self) -> (u64, Option<u64>) {
        (self.stream.bytes_read(), self.total_bytes)
    }

    pub fn is_windows_1252(&self) -> bool {
        self.stream.is_windows_1252()
    }

    /// Moves past so many bytes of the text ahead, and returns them.
    pub fn consume(&mut self, bytes: usize) -> &str {
        let passed = &self.window[self.position.offset..][..bytes];
        self.position.pass(passed.as_bytes());
        passed
    }

    /// Decodes more text, unless the file has ended.
    pub fn extend(&mut self) -> Result<bool> {
        if let Some(end) = &self.end {
            return end.clone().map(|()| false);
        }
        if self.mark.is_none() {
            self.window.drain(..self.position.offset);
            self.position.offset = 0;
        }
        self.end = match self.stream.append_to(&mut self.window) {
            Ok(has_more) => (!has_more).then_some(Ok(())),
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                let mut place = self.position;
                place.pass(self.text().as_bytes());
                Some(Err(self.fault(place.line, format_args!("the file {cause}"))))
            }
            Err(cause) => Some(Err(unreadable(&self.name, cause))),
        };
        Ok(true)
    }

    /// Lets `read` go ahead, and then comes back.
    pub fn look_ahead<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let mark = *self.mark.insert(self.position);
        let seen = read(self);
        (self.position, self.mark) = (mark, None);
        seen
    }

    /// Moves to the next line that is not empty, and says whether there is one. A look ahead finds
    /// none beyond `ROW_LIMIT` bytes, since all that it passes stays in memory.
    pub fn skip_line_ends(&mut self) -> Result<bool> {
        loop {
            let text = self.text();
            self.consume(text.len() - text.trim_start_matches(LINE_ENDS).len());
            if self.mark.is_some_and(|mark| self.position.offset - mark.offset > ROW_LIMIT) {
                return Ok(false);
            }
            if !self.text().is_empty() {
                return Ok(true);
            }
            if !self.extend()? {
                return Ok(false);
            }
        }
    }

    /// Moves to the next line that is not blank, and returns it without moving past it.
    pub fn peek_line(&mut self) -> Result<Option<&str>> {
        while self.skip_line_ends()? {
            let length = self.line_length()?;
            if !self.text()[..length].trim().is_empty() {
                return Ok(Some(&self.text()[..length]));
            }
            self.consume(length);
        }
        Ok(None)
    }

    /// The next line that is not blank, and its number.
    pub fn next_line(&mut self) -> Result<Option<(u64, &str)>> {
        let length = self.peek_line()?.map(str::len);
        Ok(length.map(|length| (self.line(), self.consume(length))))
    }

    fn line_length(&mut self) -> Result<usize> {
        let mut length = 0;
        loop {
            let rest = &self.text().as_bytes()[length..];
            let end = rest.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
            length += end.unwrap_or(rest.len());
            if length > ROW_LIMIT {
                let why = format_args!("a line has more than {} MiB", ROW_LIMIT >> 20);
                return Err(self.fault(self.line(), why));
            }
            if end.is_some() || !self.extend()? {
                return Ok(length);
            }
        }
    }

    /// Bad input in this line.
    pub fn fault(&self, line: u64, why: impl Display) -> Error {
        fault(&self.name, line, why)
    }

    /// Bad input as a whole. The message follows the file's name.
    pub fn error(&self, predicate: impl Display) -> Error {
        Error::invalid(format!("{} {predicate}", self.name.display()))
    }
}

fn unreadable(name: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot read {}", name.display()), cause)
}
