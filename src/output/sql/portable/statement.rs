//! SQL with its values kept apart from its text.

use super::convert::Cell;

pub struct Statement<'a> {
    pub pieces: Vec<Piece<'a>>,
}

pub enum Piece<'a> {
    Sql(&'a str),
    Value(&'a Cell<'a>),
}

impl<'a> Statement<'a> {
    pub fn new(start: &'a str) -> Self {
        Self {
            pieces: vec![Piece::Sql(start)],
        }
    }

    pub fn sql(&mut self, text: &'a str) -> &mut Self {
        self.pieces.push(Piece::Sql(text));
        self
    }

    pub fn value(&mut self, cell: &'a Cell<'a>) -> &mut Self {
        self.pieces.push(Piece::Value(cell));
        self
    }
}
