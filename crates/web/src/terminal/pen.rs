//! The colours and the style in which a terminal writes.

use anstyle_parse::Params;

/// One of a terminal's 256 numbered colours, or an exact one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Colour {
    /// One of the first 16, which each terminal chooses for itself.
    Named(u8),
    Rgb(u8, u8, u8),
}

/// How characters are written, until an escape sequence changes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pen {
    pub(crate) foreground: Option<Colour>,
    pub(crate) background: Option<Colour>,
    pub(crate) is_bold: bool,
    pub(crate) is_dim: bool,
    pub(crate) is_italic: bool,
    pub(crate) is_underlined: bool,
    pub(crate) is_inverse: bool,
    pub(crate) is_struck: bool,
}

impl Pen {
    /// Obeys the numbers of an `ESC [ ... m` sequence.
    pub(super) fn change(&mut self, params: &Params) {
        let mut params = params.iter();
        while let Some(param) = params.next() {
            let named = |first_code: u16| Some(Colour::Named((param[0] - first_code) as u8));
            match param[0] {
                0 => *self = Self::default(),
                1 => self.is_bold = true,
                2 => self.is_dim = true,
                3 => self.is_italic = true,
                4 => self.is_underlined = param.get(1) != Some(&0),
                7 => self.is_inverse = true,
                9 => self.is_struck = true,
                22 => {
                    self.is_bold = false;
                    self.is_dim = false;
                }
                23 => self.is_italic = false,
                24 => self.is_underlined = false,
                27 => self.is_inverse = false,
                29 => self.is_struck = false,
                30..=37 => self.foreground = named(30),
                38 => self.foreground = extended_colour(param, &mut params),
                39 => self.foreground = None,
                40..=47 => self.background = named(40),
                48 => self.background = extended_colour(param, &mut params),
                49 => self.background = None,
                // The colour of underlines is not shown, and its numbers are no codes.
                58 => _ = extended_colour(param, &mut params),
                90..=97 => self.foreground = named(90 - BRIGHT),
                100..=107 => self.background = named(100 - BRIGHT),
                _ => {}
            }
        }
    }
}

/// The number of the first bright colour.
const BRIGHT: u16 = 8;

/// Reads `5;N` or `2;R;G;B`. With colons, these are part of `param`; otherwise they follow it.
fn extended_colour<'a>(
    param: &[u16],
    following: &mut impl Iterator<Item = &'a [u16]>,
) -> Option<Colour> {
    let byte = |number: u16| u8::try_from(number).ok();
    let mut next = || byte(following.next()?[0]);
    match *param {
        [_, 5, number] => Some(numbered_colour(byte(number)?)),
        [_, 2, .., red, green, blue] => Some(Colour::Rgb(byte(red)?, byte(green)?, byte(blue)?)),
        [_] => match next()? {
            5 => Some(numbered_colour(next()?)),
            2 => Some(Colour::Rgb(next()?, next()?, next()?)),
            _ => None,
        },
        _ => None,
    }
}

/// After the named colours come a cube of six levels each way, and then 24 greys.
fn numbered_colour(number: u8) -> Colour {
    match number {
        0..16 => Colour::Named(number),
        16..232 => {
            let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
            let place = number - 16;
            Colour::Rgb(level(place / 36), level(place / 6 % 6), level(place % 6))
        }
        232.. => {
            let grey = 8 + 10 * (number - 232);
            Colour::Rgb(grey, grey, grey)
        }
    }
}
