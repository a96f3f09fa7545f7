//! What the name of a function or a file says about a frame.

use crate::model::Frame;

/// A function's name with its scopes, but without what gcc and clang print differently:
/// return type, arguments, template arguments, ABI tags and the suffixes of clones.
pub fn qualified(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    let mut name = String::new();
    let mut depth = 0usize;
    let mut rest = function.as_str();
    while let Some(letter) = rest.chars().next() {
        let mut length = letter.len_utf8();
        let at_word = !name.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        let operator = regex!(r"^operator(\(\)|\[\]| ?[-+*/%^&|~!=<>,]+| [A-Za-z_]+(\[\])?)");
        match letter {
            'o' if depth == 0 && at_word && rest.starts_with("operator") => {
                length = operator.find(rest).map_or(1, |found| found.end());
                name.push_str(&rest[..length]);
            }
            '(' | '<' | '[' | '{' => depth += 1,
            ')' | '>' | ']' | '}' => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            '.' => break,
            ' ' => match regex!(r"^ (const|volatile|&&?)(?-u:\b|$| |:)").captures(rest) {
                Some(found) => length += found[1].len(),
                // What came before was the return type.
                None if !rest[1..].starts_with(['[', '(', '<']) => name.clear(),
                None => {}
            },
            _ => name.push(letter),
        }
        rest = &rest[length..];
    }
    name
}

/// The name without its scopes, which is all that gcc gives for static and inlined functions.
pub fn short(frame: &Frame) -> String {
    let name = qualified(frame.function.as_deref().unwrap_or_default());
    name.rsplit("::").next().unwrap_or_default().to_owned()
}

pub fn file_name(frame: &Frame) -> &str {
    let path = frame.file.as_deref().or(frame.module.as_deref());
    path.and_then(|path| path.rsplit('/').next())
        .unwrap_or_default()
}

/// Code that `lanes` links into the tests.
pub fn is_injected(frame: &Frame) -> bool {
    let (function, file) = (
        frame.function.as_deref().unwrap_or_default(),
        file_name(frame),
    );
    function.starts_with("lanes_")
        || function.starts_with("__wrap_")
        || (file.starts_with("lanes_") && (file.ends_with(".c") || file.ends_with(".h")))
}

pub fn is_runtime(frame: &Frame) -> bool {
    let runtime = regex!(
        r"libsanitizer/|compiler-rt/|lib(a|t|l|ub)san\.so|libclang_rt\.|^_*(interceptor|[atlm]san|ubsan|sanitizer)(_|::)"
    );
    [&frame.function, &frame.file, &frame.module]
        .into_iter()
        .flatten()
        .any(|text| runtime.is_match(text))
}

/// The stub through which a lambda becomes a function pointer.
pub fn is_thunk(frame: &Frame) -> bool {
    matches!(short(frame).as_str(), "_FUN" | "__invoke")
}

/// An allocator, or a thin wrapper such as `xmalloc`, `uv__calloc` or `pool_alloc`.
pub fn is_allocator(frame: &Frame) -> bool {
    let name = short(frame);
    let allocator = regex!(
        r"(?x-u)^(
            operator\ (new|delete)(\[\])?
          | _*([A-Za-z0-9]+_+)?(?i:
                [a-z]{0,8}?([mcz]|re|de)?alloc(ate|f)? | [a-z]{0,4}(strn?dup|memdup|memalign)
            )(?i:0|_*(impl|internal|aligned|array|zero|or_?die|checked|safe|wrapper|n)?_?)
          | _*(?i:[xzs]|my_?|safe_?|mem_?|checked_?|interceptor_|[a-z]+__)?[Ff]ree
        )$"
    );
    allocator.is_match(&name) && !is_test_case(frame) && !name.contains("leak")
}

/// A lock or an atomic operation, or a thin wrapper of one.
pub fn is_synchroniser(frame: &Frame) -> bool {
    let function = regex!(
        r"(?xi-u)^~?_*(
            ([a-z0-9]+_+)?((mutex|spin|rw|scoped|auto|read|write|reader|writer)_?)?(try_?|rd|wr|un)?
                lock(er|_?guard|_shared)?(_t)?
          | (interceptor_)?pthread_(mutex|rwlock|spin|cond)_[a-z]+
          | ([a-z0-9]+_+)?(mutex|cond)_(init|destroy|acquire|release|enter|leave|(timed_?)?wait|signal|broadcast)
          | ([a-z0-9]+_+)?atomic[0-9]*_?(load|store|get|set|read|write|add|sub|inc|dec|fetch|exchange|xchg|cas|compare)[a-z0-9_]*
        )$"
    );
    let file = regex!(
        r"(?i-u)^((spin_?|rw_?|scoped_?)?locks?|mutex|atomics?(_?(ptr|counter|ops|base))?|condition_variable)\."
    );
    let name = short(frame);
    let is_other_word = regex!(r"(?i-u)(^|_)[bc]lock$").is_match(&name);
    (function.is_match(&name) && !is_other_word || file.is_match(file_name(frame)))
        && !is_test(frame)
}

pub fn is_test(frame: &Frame) -> bool {
    is_test_file(frame.file.as_deref().unwrap_or_default()) || is_test_case(frame)
}

pub fn is_test_file(path: &str) -> bool {
    regex!(
        r"(?x-u)(^|[/_.-])((?i:(unit_?|self_?)?test(s|ing|suite|utils?)?|regress)[0-9]*[/_.-]|[Tt]est[A-Z]|tst_)
        | [a-z0-9]Tests?[/.] | (^|/)(t|spec|examples?|bench|benchmarks?|fuzz)/"
    )
    .is_match(path)
}

/// The body of one test, by the habits of people and of the common frameworks.
pub fn is_test_case(frame: &Frame) -> bool {
    regex!(
        r"^([Tt]est([_A-Z0-9]|$)|run_test|(CATCH2_INTERNAL|_*C_A_T_C_H)_|_?DOCTEST_ANON_)|_test$"
    )
    .is_match(&short(frame))
}

pub fn is_header(frame: &Frame) -> bool {
    !regex!(r"\.(c|cc|cpp|cxx|C|cu)$").is_match(file_name(frame))
}
