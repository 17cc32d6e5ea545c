//! Numbers as people write them.

use crate::DecimalMark;

/// Why a text that reads as a number may be something else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// `+44` or `12E3`, unless its column has fractions or negative numbers.
    Code,
    /// `(1)`, `1.`, `555 123 456` or `192.168.100.200`, unless its column has plainer numbers.
    Label,
    /// `1.200.300`, unless its file has decimal commas.
    Dotted,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Number<'a> {
    /// As a program writes it: an optional minus, digits, and perhaps a point and an exponent.
    pub text: &'a str,
    /// How many digits are before the point, and after it.
    pub whole: usize,
    pub scale: usize,
    pub has_exponent: bool,
    pub doubt: Option<Doubt>,
    /// Its place in [`CURRENCIES`].
    pub currency: Option<usize>,
}

pub(crate) const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];

fn digits(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

pub(crate) fn plain(text: &str) -> Option<Number<'_>> {
    let bytes = text.as_bytes();
    let rest = bytes.strip_prefix(b"-").unwrap_or(bytes);
    let whole = digits(rest);
    let (rest, scale, mut doubt) = match &rest[whole..] {
        [b'.', rest @ ..] => (&rest[digits(rest)..], digits(rest), rest.is_empty().then_some(Doubt::Label)),
        rest => (rest, 0, None),
    };
    match rest {
        _ if whole + scale == 0 => return None,
        [] => {}
        [b'e' | b'E', b'+' | b'-', power @ ..] if (1..=4).contains(&power.len()) && digits(power) == power.len() => {}
        [b'e' | b'E', power @ ..] if (1..=4).contains(&power.len()) && digits(power) == power.len() => {
            doubt = (scale == 0).then_some(Doubt::Code);
        }
        _ => return None,
    }
    Some(Number { text, whole, scale, has_exponent: !rest.is_empty(), doubt, currency: None })
}

/// NaN and the infinities.
pub(crate) fn special(text: &str) -> Option<f64> {
    matches!(text.trim_start_matches(['-', '+']), "NaN" | "nan" | "inf" | "Inf" | "Infinity")
        .then(|| text.parse().ok())?
}

fn without_currency(text: &str) -> (&str, Option<usize>) {
    let strip =
        |(place, sign): (usize, char)| Some((text.strip_prefix(sign).or(text.strip_suffix(sign))?.trim(), Some(place)));
    CURRENCIES.into_iter().enumerate().find_map(strip).unwrap_or((text, None))
}

pub(crate) fn read<'a>(text: &'a str, mark: DecimalMark, buffer: &'a mut String) -> Option<Number<'a>> {
    if let Some(number) = plain(text).filter(|_| mark == DecimalMark::Point || !text.contains('.')) {
        return Some(number);
    }
    let (text, outer) = without_currency(text);
    let (sign, body, mut doubt) = if let Some(body) = text.strip_prefix(['-', '−']) {
        ("-", body, None)
    } else if let Some(body) = text.strip_prefix('+') {
        ("", body, Some(Doubt::Code))
    } else if let Some(body) = text.strip_prefix('(').and_then(|it| it.strip_suffix(')')).or(text.strip_suffix('-')) {
        ("-", body, Some(Doubt::Label))
    } else {
        ("", text, None)
    };
    let (body, currency) = if outer.is_some() { (body, outer) } else { without_currency(body) };
    let (point, thousands) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    if !body.starts_with(|it: char| it.is_ascii_digit() || it == point) {
        return None;
    }
    let (whole, rest) = body.split_at(body.find([point, 'e', 'E']).unwrap_or(body.len()));
    buffer.clear();
    buffer.push_str(sign);
    match whole.chars().find(|it| !it.is_ascii_digit()) {
        None => buffer.push_str(whole),
        Some(gap) if gap == thousands || " \u{a0}\u{202f}\u{2009}'’".contains(gap) => {
            let last = whole.matches(gap).count();
            for (place, group) in whole.split(gap).enumerate() {
                // India groups by two above the thousands.
                let least = if place == 0 { 1 } else { 3 - usize::from(gap == ',' && place < last) };
                if !(least..=3).contains(&group.len()) || digits(group.as_bytes()) < group.len() {
                    return None;
                }
                buffer.push_str(group);
            }
            doubt = match gap {
                _ if whole.starts_with('0') => return None,
                ' ' => doubt.or(Some(Doubt::Label)),
                '.' if rest.is_empty() && whole.parse::<std::net::Ipv4Addr>().is_ok() => Some(Doubt::Label),
                '.' if rest.is_empty() => Some(Doubt::Dotted),
                _ => doubt,
            };
        }
        Some(_) => return None,
    }
    buffer.extend(rest.strip_prefix(point).map(|_| '.'));
    buffer.push_str(rest.strip_prefix(point).unwrap_or(rest));
    plain(buffer).map(|number| Number { doubt: doubt.or(number.doubt), currency, ..number })
}

impl Number<'_> {
    pub fn is_negative(&self) -> bool {
        self.text.starts_with('-')
    }

    pub fn is_integer(&self) -> bool {
        self.text.len() == self.whole + usize::from(self.is_negative())
    }

    /// Then it is a code, such as a postal one.
    pub fn has_leading_zero(&self) -> bool {
        self.whole > 1 && self.text.as_bytes()[usize::from(self.is_negative())] == b'0'
    }

    fn mantissa(&self) -> String {
        self.text.chars().take_while(|it| !matches!(it, 'e' | 'E')).filter(char::is_ascii_digit).collect()
    }

    /// Whether a 64-bit float keeps its digits.
    pub fn fits_float(&self) -> bool {
        // Programs print a float with 17 digits, of which the last is noise.
        let is_printed = self.whole <= 9 && self.whole + self.scale <= 17;
        if !self.has_exponent && (self.whole + self.scale <= 15 || is_printed) {
            return true;
        }
        let (value, mantissa) = (self.text.parse::<f64>().unwrap_or(f64::NAN).abs(), self.mantissa());
        let given = mantissa.trim_matches('0');
        let is_printed_so = |printed: String| printed.replace('.', "").split('e').next() == Some(given);
        given.is_empty()
            || value.is_finite()
                && value != 0.0
                && !self.is_integer()
                && (is_printed_so(format!("{value:e}"))
                    || is_printed_so(format!("{value:.*e}", given.len().min(800) - 1)))
    }

    /// Its digits with no exponent, and no zeros at the end of a fraction.
    pub fn expanded(&self) -> String {
        let power = self.text.split_once(['e', 'E']).and_then(|it| it.1.parse::<isize>().ok()).unwrap_or(0);
        let (mut digits, point) = (self.mantissa(), self.whole.cast_signed() + power);
        digits.insert_str(0, &"0".repeat((1 - point).max(0).cast_unsigned()));
        let point = point.max(1).cast_unsigned();
        digits.push_str(&"0".repeat(point.saturating_sub(digits.len())));
        let (whole, fraction) = (&digits[..point], digits[point..].trim_end_matches('0'));
        let sign = if self.is_negative() { "-" } else { "" };
        format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." })
    }

    pub fn integer(&self) -> Option<i64> {
        if self.is_integer() { self.text.parse().ok() } else { self.expanded().parse().ok() }
    }
}
