//! Turns the bytes of a dump or a file into calls of a handler, and keeps count of the position.

use binspool_types::bytes::Fields;
use binspool_types::error::Malformed;

use super::body::{BodyReader, BodyStep, Sizes};
use super::control::FormatDescription;
use super::event::{Event, Handler, Origin};
use super::fragments::{Fragments, OUT_OF_ORDER};
use super::framer::{Framer, FramerPhase};
use super::header::{Header, kind};
use super::payload::Payload;
use crate::position::{FIRST_EVENT, Fingerprint, Position};
use crate::stream_error::StreamError;

/// Who reads the current event's body.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BodyConsumer {
    Body,
    Payload,
    Fragments,
}

pub struct EventStream {
    sizes: Sizes,
    /// A file holds every event in order. A dump names its files, skips events and adds artificial ones.
    is_dump: bool,
    file: String,
    /// Where the current or next event starts.
    offset: u64,
    checksums: bool,
    framer: Framer,
    origin: Origin,
    is_in_file: bool,
    body: BodyReader,
    payload: Option<Box<Payload>>,
    fragments: Option<Box<Fragments>>,
    reader: BodyConsumer,
    /// Damaged bytes can provoke any error, so an error counts only when the checksum has proved right.
    held_fault: Option<StreamError>,
}

impl EventStream {
    pub fn of_dump(sizes: Sizes) -> Self {
        Self::new(sizes, true, String::new())
    }

    /// The stream starts after the file's magic number.
    pub fn of_file(sizes: Sizes, name: &str) -> Self {
        Self::new(sizes, false, name.to_owned())
    }

    fn new(sizes: Sizes, is_dump: bool, file: String) -> Self {
        Self {
            sizes,
            is_dump,
            file,
            offset: FIRST_EVENT,
            checksums: false,
            framer: Framer::default(),
            origin: Origin::default(),
            is_in_file: false,
            body: BodyReader::new(sizes),
            payload: None,
            fragments: None,
            reader: BodyConsumer::Body,
            held_fault: None,
        }
    }

    /// Where the current or next event starts.
    pub fn position(&self) -> Position {
        Position {
            file: self.file.clone(),
            offset: self.offset,
        }
    }

    pub fn is_between_events(&self) -> bool {
        self.framer.is_between_events()
    }

    /// How much of an unfinished event has come.
    pub fn bytes_in_event(&self) -> u64 {
        let in_earlier_fragments = self
            .unfinished_since()
            .map_or(0, |start| self.offset.saturating_sub(start));
        in_earlier_fragments
            + match self.framer.phase() {
                FramerPhase::Header => 0,
                _ => u64::from(self.origin.header.size) - self.framer.body_left() as u64,
            }
    }

    #[inline]
    fn unfinished_since(&self) -> Option<u64> {
        self.fragments.as_ref()?.unfinished_since()
    }

    /// Whether the unfinished event's size agrees with the end that its header names.
    pub fn is_size_plausible(&self) -> bool {
        let header = &self.origin.header;
        self.framer.phase() == FramerPhase::Header
            || header.end == 0
            || header.end == self.end_of(header) as u32
    }

    fn end_of(&self, header: &Header) -> u64 {
        self.offset.saturating_add(header.size.into())
    }

    /// Consumes `input` until it is empty or the handler is not ready. After an error the stream cannot be used again.
    pub fn feed(
        &mut self,
        input: &mut &[u8],
        handler: &mut impl Handler,
    ) -> Result<(), StreamError> {
        while handler.is_ready() {
            match self.framer.phase() {
                FramerPhase::Header => match self.framer.read_header(input, self.checksums)? {
                    Some(header) => self.begin(header, handler)?,
                    None => break,
                },
                FramerPhase::Body => {
                    match self.feed_body(self.framer.body(input, self.sizes.piece), handler) {
                        BodyStep::Took(count) => self.framer.consume(input, count),
                        BodyStep::Starved if self.framer.end_body() => {}
                        BodyStep::Starved => break,
                    }
                }
                FramerPhase::Checksum => match self.framer.read_checksum(input)? {
                    Some(crc) => self.finish(crc, handler)?,
                    None => break,
                },
            }
        }
        Ok(())
    }

    fn begin(&mut self, header: Header, handler: &mut impl Handler) -> Result<(), StreamError> {
        self.is_in_file = !self.is_dump || self.lies_in_file(&header);
        let gap = match header.end {
            1.. if self.is_dump && self.is_in_file => {
                header.end.wrapping_sub(self.end_of(&header) as u32)
            }
            _ => 0,
        };
        self.offset = self.offset.saturating_add(gap.into());
        self.origin = Origin {
            header,
            offset: self.offset,
            follows_gap: gap != 0,
        };
        self.body.begin(&header);
        self.reader = BodyConsumer::Body;
        let cuts_fragments_off = self.is_in_file
            && header.kind != kind::PARTIAL_ROW_DATA
            && self.unfinished_since().is_some();
        // A crash of the server can end a file between two fragments.
        if header.kind == kind::FORMAT_DESCRIPTION {
            self.fragments = None;
        }
        let is_wanted = if cuts_fragments_off && self.fragments.is_some() {
            self.held_fault = Some(OUT_OF_ORDER.into());
            false
        } else if self.is_in_file {
            // The header may be damaged, so an error about it waits for the checksum.
            handler.admit(&self.origin).unwrap_or_else(|failure| {
                self.held_fault = Some(failure);
                false
            })
        } else {
            header.kind == kind::HEARTBEAT
        };
        match header.kind {
            kind::FORMAT_DESCRIPTION | kind::ROTATE => {}
            _ if !is_wanted => self.body.skip(),
            kind::TRANSACTION_PAYLOAD => {
                let mut payload = match self.payload.take() {
                    Some(payload) => payload,
                    None => Box::new(Payload::new(self.sizes)?),
                };
                payload.begin(&self.origin)?;
                self.payload = Some(payload);
                self.reader = BodyConsumer::Payload;
            }
            kind::PARTIAL_ROW_DATA => {
                let new = || Box::new(Fragments::new(self.sizes));
                self.fragments.get_or_insert_with(new).begin(&self.origin);
                self.reader = BodyConsumer::Fragments;
            }
            _ => {}
        }
        Ok(())
    }

    fn lies_in_file(&self, header: &Header) -> bool {
        match header.kind {
            kind::HEARTBEAT => false,
            // A dump repeats these two events wherever in the file it starts.
            kind::FORMAT_DESCRIPTION => self.offset == FIRST_EVENT,
            kind::START_ENCRYPTION => u64::from(header.end) == self.end_of(header),
            _ => !header.has(Header::ARTIFICIAL),
        }
    }

    #[inline]
    fn feed_body(&mut self, bytes: &[u8], handler: &mut impl Handler) -> BodyStep {
        let progress = match (self.reader, &mut self.payload, &mut self.fragments) {
            (BodyConsumer::Payload, Some(payload), _) => payload.feed(bytes, handler),
            (BodyConsumer::Fragments, _, Some(fragments)) => fragments.feed(bytes, handler),
            _ => self.body.feed(bytes, &self.origin, handler),
        };
        progress.unwrap_or_else(|failure| {
            self.held_fault = Some(failure);
            self.reader = BodyConsumer::Body;
            self.body.skip();
            BodyStep::Took(0)
        })
    }

    fn finish(&mut self, crc: u32, handler: &mut impl Handler) -> Result<(), StreamError> {
        if let Some(failure) = self.held_fault.take() {
            return Err(failure);
        }
        let header = self.origin.header;
        match (header.kind, &self.payload, &mut self.fragments) {
            (kind::ROTATE, ..) => {}
            (kind::FORMAT_DESCRIPTION, ..) => {
                let description = FormatDescription::parse(&header, self.body.kept())?;
                self.checksums = description.checksums;
                let file = Event::File {
                    name: &self.file,
                    created: header.timestamp,
                    version: description.version,
                    follows_start: description.follows_start,
                };
                handler.handle(&self.origin, file)?;
            }
            (_, Some(payload), _) if self.reader == BodyConsumer::Payload => payload.finish()?,
            (_, _, Some(fragments)) if self.reader == BodyConsumer::Fragments => {
                fragments.finish(handler)?
            }
            _ => self.body.finish(&self.origin, handler)?,
        }
        if self.is_in_file {
            let event = Fingerprint {
                kind: header.kind,
                size: header.size,
                timestamp: header.timestamp,
                crc,
            };
            // No dump can go on inside a rows event, so only its last fragment counts.
            if self.unfinished_since().is_none() {
                handler.verified(&self.origin, event)?;
            }
            self.offset = self.end_of(&header);
        } else if header.kind == kind::ROTATE {
            self.enter_file()?;
        }
        Ok(())
    }

    /// A dump announces each file, and where in it it starts, with an artificial rotate event.
    fn enter_file(&mut self) -> Result<(), Malformed> {
        let mut fields = Fields::new(self.body.kept());
        self.offset = fields.u64()?;
        let name = str::from_utf8(fields.rest())
            .ok()
            .filter(|name| name.len() <= 512);
        self.file = name
            .ok_or(Malformed("a binlog file's name is too long, or not UTF-8"))?
            .to_owned();
        Ok(())
    }
}
