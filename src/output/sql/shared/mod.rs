//! What the databases share: the mapping to columns, the values, and the rules of blame.

pub mod blame;
pub mod decimal;
pub mod table;
pub mod value;
