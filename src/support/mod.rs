//! What every layer may use: waiting, sizes, diffs, input, and the names of images.

pub mod cache;
pub mod input;
pub mod quantity;
pub mod rbd;
pub mod readable;
pub mod wait;
