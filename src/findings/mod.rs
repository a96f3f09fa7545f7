//! Sanitizer text to findings with stable ids. Pure.
