//! The grammar, by recursive descent. Only parentheses and `NOT` recurse, and their depth is bounded.

use super::Condition;
use super::expression::Expression;
use super::lexer::{Lexer, Token, starts_name};
use super::number::Number;
use crate::model::{Result, limits::FILTER_DEPTH_MAX};
use std::cmp::Ordering;

const RESERVED: [&str; 9] = ["AND", "OR", "NOT", "BETWEEN", "IN", "IS", "CONTAINS", "STARTSWITH", "ENDSWITH"];

pub fn parse(text: &str) -> Result<Condition> {
    let mut parser = Parser { lexer: Lexer::new(text)?, depth: 0, reads_keys: false };
    let root = parser.any()?;
    let root = parser.require(Kind::Truth, root)?;
    match parser.lexer.token {
        Token::End => Ok(Condition { root, reads_keys: parser.reads_keys }),
        _ => Err(parser.lexer.expected("an operator or the end")),
    }
}

/// What an expression yields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Truth,
    Number,
    Text,
    /// Text that is read as whatever is wanted.
    Property,
}

/// An expression, and the byte where it starts.
struct Parsed {
    expression: Expression,
    start: usize,
}

impl Parsed {
    fn kind(&self) -> Kind {
        match self.expression {
            Expression::Number(_) => Kind::Number,
            Expression::Text(_) => Kind::Text,
            Expression::Property(_) | Expression::Tag | Expression::Keys => Kind::Property,
            _ => Kind::Truth,
        }
    }
}

type Rule<P> = fn(&mut P) -> Result<Parsed>;

struct Parser<'a> {
    lexer: Lexer<'a>,
    depth: usize,
    reads_keys: bool,
}

impl Parser<'_> {
    fn any(&mut self) -> Result<Parsed> {
        self.chain("OR", Self::all, Expression::Any)
    }

    fn all(&mut self) -> Result<Parsed> {
        self.chain("AND", Self::negation, Expression::All)
    }

    fn chain(
        &mut self,
        joint: &str,
        part: Rule<Self>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Result<Parsed> {
        let first = part(self)?;
        if !self.lexer.is_at(joint) {
            return Ok(first);
        }
        let (start, mut parts) = (first.start, vec![self.require(Kind::Truth, first)?]);
        while self.lexer.take(joint)? {
            parts.push(self.next_of(Kind::Truth, part)?);
        }
        Ok(Parsed { expression: join(parts), start })
    }

    fn negation(&mut self) -> Result<Parsed> {
        if !self.lexer.is_at("NOT") {
            return self.predicate();
        }
        let (start, inner) = (self.lexer.start, self.nested(Self::negation)?);
        Ok(Parsed { expression: negated(true, self.require(Kind::Truth, inner)?), start })
    }

    /// A value, and the test of it if one follows.
    fn predicate(&mut self) -> Result<Parsed> {
        let left = self.value()?;
        let start = left.start;
        let mut not = self.lexer.take("NOT")?;
        let operator = match self.lexer.token {
            Token::Word(word) => word.to_ascii_uppercase(),
            _ => String::new(),
        };
        let expression = match operator.as_str() {
            "BETWEEN" => self.between(left)?,
            "IN" => self.list(left)?,
            "CONTAINS" => self.search(left, |text, part| text.contains(part))?,
            "STARTSWITH" => self.search(left, |text, part| text.starts_with(part))?,
            "ENDSWITH" => self.search(left, |text, part| text.ends_with(part))?,
            _ if not => return Err(self.lexer.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")),
            "=" | "<>" | "!=" => {
                not = operator != "=";
                self.equality(left)?
            }
            "<" => self.order(left, Ordering::is_lt)?,
            "<=" => self.order(left, Ordering::is_le)?,
            ">" => self.order(left, Ordering::is_gt)?,
            ">=" => self.order(left, Ordering::is_ge)?,
            "IS" => {
                self.lexer.advance()?;
                not = self.lexer.take("NOT")?;
                self.expect("NULL")?;
                Expression::IsNull(left.expression.into())
            }
            _ => return Ok(left),
        };
        Ok(Parsed { expression: negated(not, expression), start })
    }

    fn equality(&mut self, left: Parsed) -> Result<Expression> {
        self.lexer.advance()?;
        let right = self.value()?;
        if let Some(null) =
            [&left, &right].into_iter().find(|side| matches!(side.expression, Expression::Null))
        {
            return Err(self.lexer.expected_at(null.start, "a value: nothing equals NULL, so use IS NULL"));
        }
        let right =
            if left.kind() == Kind::Property { right.expression } else { self.require(left.kind(), right)? };
        Ok(Expression::Equal([left.expression, right].into()))
    }

    fn order(&mut self, left: Parsed, holds: fn(Ordering) -> bool) -> Result<Expression> {
        let left = self.require(Kind::Number, left)?;
        self.lexer.advance()?;
        Ok(Expression::Ordered([left, self.next_of(Kind::Number, Self::value)?].into(), holds))
    }

    fn between(&mut self, value: Parsed) -> Result<Expression> {
        let value = self.require(Kind::Number, value)?;
        self.lexer.advance()?;
        let low = self.next_of(Kind::Number, Self::value)?;
        self.expect("AND")?;
        let (start, high) = (self.lexer.start, self.next_of(Kind::Number, Self::value)?);
        if let (Expression::Number(low), Expression::Number(high)) = (&low, &high)
            && low.compare(*high).is_gt()
        {
            return Err(self.lexer.expected_at(start, "an upper end that is not below the lower"));
        }
        Ok(Expression::Between([value, low, high].into()))
    }

    fn list(&mut self, value: Parsed) -> Result<Expression> {
        let value = self.require(Kind::Property, value)?.into();
        self.lexer.advance()?;
        self.expect("(")?;
        let (mut texts, mut numbers) = (Vec::new(), Vec::new());
        loop {
            match self.value()? {
                Parsed { expression: Expression::Text(text), .. } => texts.push(text),
                Parsed { expression: Expression::Number(number), .. } => numbers.push(number),
                other => {
                    return Err(self.lexer.expected_at(other.start, "text in single quotes, or a number"));
                }
            }
            if self.lexer.take(")")? {
                texts.sort_unstable();
                numbers.sort_unstable_by(|left, right| left.compare(*right));
                return Ok(Expression::In { value, texts, numbers });
            }
            if !self.lexer.take(",")? {
                return Err(self.lexer.expected("`,` or `)`"));
            }
        }
    }

    fn search(&mut self, text: Parsed, finds: fn(&str, &str) -> bool) -> Result<Expression> {
        let text = self.require(Kind::Text, text)?;
        self.lexer.advance()?;
        let Token::Text(part) = self.lexer.token.clone() else {
            return Err(self.lexer.expected("text in single quotes"));
        };
        self.lexer.advance()?;
        Ok(Expression::Search(text.into(), finds, part))
    }

    fn value(&mut self) -> Result<Parsed> {
        let start = self.lexer.start;
        let expression = match self.lexer.token.clone() {
            Token::Word("(") => {
                let inner = self.nested(Self::any)?;
                self.expect(")")?;
                return Ok(Parsed { start, ..inner });
            }
            Token::Word(sign @ ("+" | "-")) => {
                self.lexer.advance()?;
                Expression::Number(match self.lexer.token {
                    Token::Number(number) if sign == "+" => number,
                    Token::Number(Number::Whole(whole)) => Number::Whole(-whole),
                    Token::Number(Number::Real(real)) => Number::Real(-real),
                    _ => return Err(self.lexer.expected("a number")),
                })
            }
            Token::Number(number) => Expression::Number(number),
            Token::Text(text) => Expression::Text(text),
            Token::Name(name) => self.property(name),
            _ if self.lexer.is_at("TRUE") => Expression::Truth(true),
            _ if self.lexer.is_at("FALSE") => Expression::Truth(false),
            _ if self.lexer.is_at("NULL") => Expression::Null,
            Token::Word(word)
                if word.starts_with(starts_name) && !RESERVED.iter().any(|it| self.lexer.is_at(it)) =>
            {
                self.property(word.into())
            }
            _ => return Err(self.lexer.expected("a property, a value or `(`")),
        };
        self.lexer.advance()?;
        Ok(Parsed { expression, start })
    }

    fn property(&mut self, name: String) -> Expression {
        match name.as_str() {
            "TAGS" => Expression::Tag,
            "KEYS" => {
                self.reads_keys = true;
                Expression::Keys
            }
            _ => Expression::Property(name),
        }
    }

    /// Passes over the token that opens a level, and applies `rule` inside it.
    fn nested(&mut self, rule: Rule<Self>) -> Result<Parsed> {
        if self.depth == FILTER_DEPTH_MAX {
            return Err(self
                .lexer
                .expected(&format!("at most {FILTER_DEPTH_MAX} levels of parentheses and NOT")));
        }
        self.lexer.advance()?;
        self.depth += 1;
        let inner = rule(self);
        self.depth -= 1;
        inner
    }

    fn next_of(&mut self, kind: Kind, rule: Rule<Self>) -> Result<Expression> {
        let parsed = rule(self)?;
        self.require(kind, parsed)
    }

    fn require(&self, kind: Kind, parsed: Parsed) -> Result<Expression> {
        let wanted = match kind {
            _ if [kind, Kind::Property].contains(&parsed.kind()) => return Ok(parsed.expression),
            Kind::Truth => "a condition",
            Kind::Number => "a number or a property",
            Kind::Text => "text or a property",
            Kind::Property => "a property",
        };
        Err(self.lexer.expected_at(parsed.start, wanted))
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.lexer.take(word)? { Ok(()) } else { Err(self.lexer.expected(&format!("`{word}`"))) }
    }
}

fn negated(not: bool, expression: Expression) -> Expression {
    if not { Expression::Not(expression.into()) } else { expression }
}
