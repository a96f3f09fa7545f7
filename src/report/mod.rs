//! Console, JUnit, SARIF, HTML and GitHub. The only code that prints.

pub mod console;
