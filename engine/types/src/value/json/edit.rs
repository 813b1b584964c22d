//! Applies a partial update's diffs to a document without copying either.
//!
//! Each container on a diff's path becomes a list of pieces: runs of its stored members, and
//! members that were touched. Memory follows the number of diffs, never the size of a value.

use std::cmp::Ordering;
use std::ops::Range;

use super::path::{self, Leg};
use super::{Container, JsonValue};
use crate::error::Error;
use crate::value::source::{RowSource, Span};
use crate::value::{Result, malformed};

/// The memory that one cell's edits may take.
const BUDGET: u64 = 8 << 20;
const NO_SUCH_PLACE: &str = "a JSON diff does not fit its document";

pub enum Node {
    Stored(JsonValue),
    Edited(Box<Edited>),
}

pub struct Edited {
    pub container: Container,
    pub pieces: Vec<Piece>,
}

pub enum Piece {
    /// Members of the stored container, by index.
    Kept(Range<u64>),
    /// The key is empty in an array.
    Member(String, Node),
}

#[derive(Clone, Copy)]
enum Diff {
    Replace(JsonValue),
    Insert(JsonValue),
    Remove,
}

/// The index of the member that a leg names, or else the index at which it would be inserted.
type MemberSearch = std::result::Result<u64, u64>;

struct Editor<'a, S> {
    source: &'a mut S,
    budget: u64,
}

/// One diff as the binlog has it.
pub struct StoredDiff {
    pub path: Span,
    /// `None` removes what is there.
    pub value: Option<Span>,
    pub inserts: bool,
}

impl StoredDiff {
    pub fn take(source: &mut impl RowSource, diffs: &mut Span) -> Result<Self> {
        let operation = diffs.uint(source, 1)?;
        let mut sized = || {
            let length = diffs.packed(source)?;
            diffs.take(length)
        };
        let path = sized()?;
        let value = match operation {
            0 | 1 => Some(sized()?),
            2 => None,
            _ => return malformed("a JSON diff has an unknown operation"),
        };
        Ok(Self {
            path,
            value,
            inserts: operation == 1,
        })
    }
}

pub fn apply(source: &mut impl RowSource, document: Span, mut diffs: Span) -> Result<Node> {
    let mut root = Node::Stored(JsonValue::document(source, document)?);
    let mut editor = Editor {
        source,
        budget: BUDGET,
    };
    while diffs.len > 0 {
        let StoredDiff {
            path,
            value,
            inserts,
        } = StoredDiff::take(editor.source, &mut diffs)?;
        let diff = match value
            .map(|it| JsonValue::document(editor.source, it))
            .transpose()?
        {
            Some(value) if inserts => Diff::Insert(value),
            Some(value) => Diff::Replace(value),
            None => Diff::Remove,
        };
        editor.spend(path.len)?;
        let Some(legs) = path::parse(&editor.source.to_vec(path)?) else {
            return malformed("a JSON diff has a bad path");
        };
        editor.edit(&mut root, &legs, diff)?;
    }
    Ok(root)
}

impl<S: RowSource> Editor<'_, S> {
    fn spend(&mut self, bytes: u64) -> Result {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| {
            Error::needs_person(
                "one statement made too many partial changes to one JSON value",
                "Set binlog_row_value_options to '' on the server, and read past this change with --exclude",
            )
        })?;
        Ok(())
    }

    fn edit(&mut self, node: &mut Node, legs: &[Leg], diff: Diff) -> Result {
        let Some((leg, deeper)) = legs.split_first() else {
            let Diff::Replace(value) = diff else {
                return malformed(NO_SUCH_PLACE);
            };
            *node = Node::Stored(value);
            return Ok(());
        };
        if let Node::Stored(JsonValue::Container(container)) = *node {
            self.spend(size_of::<Edited>() as u64)?;
            let pieces = vec![Piece::Kept(0..container.count)];
            *node = Node::Edited(Box::new(Edited { container, pieces }));
        }
        let edited = match node {
            Node::Edited(edited) if edited.container.is_object == matches!(leg, Leg::Key(_)) => {
                edited
            }
            // A path treats whatever is no array as an array of one.
            _ if matches!(leg, Leg::Index(0) | Leg::FromEnd(0)) => {
                return self.edit(node, deeper, diff);
            }
            _ => return malformed(NO_SUCH_PLACE),
        };
        let (key, place) = match *leg {
            Leg::Key(ref key) => (key.as_str(), self.find_key(edited, key)?),
            Leg::Index(index) if index < edited.count() => ("", Ok(index)),
            Leg::Index(_) => ("", Err(edited.count())),
            Leg::FromEnd(back) => (
                "",
                edited.count().checked_sub(back.saturating_add(1)).ok_or(0),
            ),
        };
        match (diff, deeper, place) {
            (Diff::Insert(_), [], Ok(_)) if edited.container.is_object => malformed(NO_SUCH_PLACE),
            (Diff::Insert(value), [], Ok(index) | Err(index)) => {
                let at = self.split(edited, index)?;
                self.insert(
                    edited,
                    at,
                    Piece::Member(key.to_owned(), Node::Stored(value)),
                )
            }
            (Diff::Remove, [], Ok(index)) => {
                let at = self.isolate(edited, index)?;
                edited.pieces.remove(at);
                Ok(())
            }
            (_, _, Ok(index)) => {
                let at = self.isolate(edited, index)?;
                let piece = &mut edited.pieces[at];
                if let Piece::Kept(range) = piece {
                    let value = edited.container.value(self.source, range.start)?;
                    *piece = Piece::Member(key.to_owned(), Node::Stored(value));
                }
                match piece {
                    Piece::Member(_, member) => self.edit(member, deeper, diff),
                    Piece::Kept(_) => malformed(NO_SUCH_PLACE),
                }
            }
            (_, _, Err(_)) => malformed(NO_SUCH_PLACE),
        }
    }

    /// Keys are sorted by length, then by bytes.
    fn find_key(&mut self, edited: &Edited, key: &str) -> Result<MemberSearch> {
        let (mut low, mut high) = (0, edited.count());
        while low < high {
            let middle = low.midpoint(high);
            let (at, within) = edited.locate(middle);
            let order = match &edited.pieces[at] {
                Piece::Member(other, _) => (other.len(), other.as_str()).cmp(&(key.len(), key)),
                Piece::Kept(range) => {
                    let other = edited.container.key(self.source, range.start + within)?;
                    match other.len.cmp(&(key.len() as u64)) {
                        Ordering::Equal => self.source.to_vec(other)?[..].cmp(key.as_bytes()),
                        by_length => by_length,
                    }
                }
            };
            match order {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(Ok(middle)),
                Ordering::Greater => high = middle,
            }
        }
        Ok(Err(low))
    }

    /// Gives a member a piece to itself, and says which.
    fn isolate(&mut self, edited: &mut Edited, index: u64) -> Result<usize> {
        self.split(edited, index + 1)?;
        self.split(edited, index)
    }

    /// Makes a piece start at a member, and says which.
    fn split(&mut self, edited: &mut Edited, index: u64) -> Result<usize> {
        let (at, within) = edited.locate(index);
        match edited.pieces.get_mut(at) {
            Some(Piece::Kept(range)) if within > 0 => {
                let tail = range.start + within..range.end;
                range.end = tail.start;
                self.insert(edited, at + 1, Piece::Kept(tail))?;
                Ok(at + 1)
            }
            _ => Ok(at),
        }
    }

    fn insert(&mut self, edited: &mut Edited, at: usize, piece: Piece) -> Result {
        // A vector may hold twice what it needs.
        self.spend(2 * size_of::<Piece>() as u64)?;
        edited.pieces.insert(at, piece);
        Ok(())
    }
}

impl Edited {
    fn count(&self) -> u64 {
        self.pieces.iter().map(Piece::count).sum()
    }

    /// The piece that holds a member, and the member's index within it.
    fn locate(&self, mut index: u64) -> (usize, u64) {
        for (at, piece) in self.pieces.iter().enumerate() {
            match index.checked_sub(piece.count()) {
                Some(beyond) => index = beyond,
                None => return (at, index),
            }
        }
        (self.pieces.len(), 0)
    }
}

impl Piece {
    fn count(&self) -> u64 {
        match self {
            Self::Kept(range) => range.end - range.start,
            Self::Member(..) => 1,
        }
    }
}
