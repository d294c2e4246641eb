//! Redis's glob patterns: `*`, `?`, `[a-z]`, `[^abc]` and `\` to escape.

/// Whether all of `text` matches `pattern`. It takes at most the product of their lengths.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the last star ever needs to take more: what an earlier one could gain, it can too.
    let mut last_star: Option<(&[u8], &[u8])> = None;
    while let Some((&byte, rest)) = text.split_first() {
        if let [b'*', after @ ..] = pattern {
            if after.is_empty() {
                return true;
            }
            (pattern, last_star) = (after, Some((after, rest)));
        } else if let Some(after) = step(pattern, byte) {
            (pattern, text) = (after, rest);
        } else if let Some((after, from)) = last_star {
            (pattern, text) = (after, from);
            last_star = from.get(1..).map(|next| (after, next));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of `pattern`, if its first element matches `byte`.
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (matched, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = in_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => in_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matched.then_some(rest)
}

/// Whether a class has `byte`, and what follows it. One left open ends with the pattern.
fn in_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (a, b, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (*a.min(b)..=*a.max(b)).contains(&byte);
        class = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn each_element_matches_as_in_redis() {
        for (pattern, yes, no) in [
            ("h?llo", "hello", "hllo"),
            ("h*llo", "hllo", "hellx"),
            ("*a*b", "xaxab", "xaxba"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[z-a]", "m", "A"),
            ("\\*", "*", "a"),
            ("[\\]]x", "]x", "\\x"),
            ("a[bc", "ab", "a["),
            ("a\\", "a\\", "a"),
        ] {
            assert!(matches(pattern.as_bytes(), yes.as_bytes()), "{pattern} on {yes}");
            assert!(!matches(pattern.as_bytes(), no.as_bytes()), "{pattern} on {no}");
        }
    }

    #[test]
    fn many_stars_do_not_backtrack_without_end() {
        assert!(!matches(&[&b"a*".repeat(200)[..], b"b"].concat(), &[b'a'; 5_000]));
    }
}
