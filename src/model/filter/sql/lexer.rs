//! Splits a condition into tokens, and words the errors that point at one.

use super::number::Number;
use crate::model::{Error, ErrorCode, Result};

/// Each comes before those that it starts with.
const SYMBOLS: [&str; 12] = ["<>", "!=", "<=", ">=", "=", "<", ">", "(", ")", ",", "+", "-"];
/// The most characters of a token that an error repeats.
const QUOTED_CHARS_MAX: usize = 32;

#[derive(Clone, Debug)]
pub enum Token<'a> {
    /// A keyword, a symbol or a property's name. Any other character is one too, which no rule accepts.
    Word(&'a str),
    /// A property's name in double quotes.
    Name(String),
    Text(String),
    /// Without its sign.
    Number(Number),
    End,
}

/// Stands on one token.
pub struct Lexer<'a> {
    text: &'a str,
    pub token: Token<'a>,
    /// Where the token starts, in bytes.
    pub start: usize,
    end: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let mut lexer = Self { text, token: Token::End, start: 0, end: 0 };
        lexer.advance()?;
        Ok(lexer)
    }

    /// Whether it stands on this keyword or symbol.
    pub fn is_at(&self, wanted: &str) -> bool {
        matches!(self.token, Token::Word(word) if word.eq_ignore_ascii_case(wanted))
    }

    /// Passes over this keyword or symbol, if it stands on it.
    pub fn take(&mut self, wanted: &str) -> Result<bool> {
        let found = self.is_at(wanted);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    pub fn advance(&mut self) -> Result<()> {
        self.skip_blanks()?;
        let rest = &self.text[self.start..];
        let (token, length) = match rest.as_bytes() {
            [] => (Token::End, 0),
            [b'\'', ..] => self.quoted('\'').map(|(text, length)| (Token::Text(text), length))?,
            [b'"', ..] => self.quoted('"').map(|(name, length)| (Token::Name(name), length))?,
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number()?,
            _ => {
                let symbol = SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol));
                let length = symbol.map_or_else(|| word_len(rest).max(rest.ceil_char_boundary(1)), str::len);
                (Token::Word(&rest[..length]), length)
            }
        };
        (self.token, self.end) = (token, self.start + length);
        Ok(())
    }

    /// The error for finding this token where `wanted` must be.
    pub fn expected(&self, wanted: &str) -> Error {
        let found: String = self.text[self.start..self.end].chars().take(QUOTED_CHARS_MAX).collect();
        let found = if found.is_empty() { "the end".into() } else { format!("`{found}`") };
        self.expected_at(self.start, &format!("{wanted}, found {found}"))
    }

    pub fn expected_at(&self, start: usize, wanted: &str) -> Error {
        let position = self.text[..start].chars().count() + 1;
        Error::new(
            ErrorCode::Invalid,
            format!("the SQL condition is wrong at position {position}: expected {wanted}"),
        )
    }

    /// Moves `start` past the last token, spaces and comments.
    fn skip_blanks(&mut self) -> Result<()> {
        let mut rest = &self.text[self.end..];
        loop {
            rest = rest.trim_start();
            self.start = self.text.len() - rest.len();
            if rest.starts_with("--") {
                rest = rest.trim_start_matches(|it| !matches!(it, '\n' | '\r'));
            } else if let Some(comment) = rest.strip_prefix("/*") {
                let unclosed = || self.expected_at(self.start, "`*/` to close this comment");
                rest = comment.split_once("*/").ok_or_else(unclosed)?.1;
            } else {
                return Ok(());
            }
        }
    }

    /// What is between the quotes, where two stand for one, and the length of the whole.
    fn quoted(&self, quote: char) -> Result<(String, usize)> {
        let unclosed = || self.expected_at(self.start, &format!("a second `{quote}` to close this one"));
        let (mut content, mut rest) = (String::new(), &self.text[self.start + 1..]);
        loop {
            let (part, after) = rest.split_once(quote).ok_or_else(unclosed)?;
            content += part;
            let Some(after) = after.strip_prefix(quote) else {
                return Ok((content, self.text.len() - after.len() - self.start));
            };
            content.push(quote);
            rest = after;
        }
    }

    fn number(&mut self) -> Result<(Token<'a>, usize)> {
        let rest = &self.text[self.start..];
        let mut length = word_len(rest);
        if rest[..length].ends_with(['e', 'E']) && rest[length..].starts_with(['+', '-']) {
            length += 1 + word_len(&rest[length + 1..]);
        }
        self.end = self.start + length;
        // Java marks a 64-bit integer with an L.
        let digits = rest[..length].strip_suffix(['l', 'L']).unwrap_or(&rest[..length]);
        Ok((Token::Number(Number::parse(digits).ok_or_else(|| self.expected("a number"))?), length))
    }
}

pub fn starts_name(character: char) -> bool {
    character.is_alphabetic() || matches!(character, '_' | '$')
}

fn word_len(text: &str) -> usize {
    text.find(|it: char| !(starts_name(it) || it.is_numeric() || it == '.')).unwrap_or(text.len())
}
