//! Tests of limits and their text.
