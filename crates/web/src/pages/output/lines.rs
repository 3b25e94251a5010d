//! A terminal's lines as markup. All that a task printed becomes text, and its pens become styles.

use maud::{Markup, html};

use crate::terminal::{Colour, Line, Part, Pen, Window};

/// A few lines of output that come with no stream, as an example of a failure does.
pub(crate) fn as_in_a_terminal(text: &str) -> Markup {
    lines(&Part::ending(&Window { offset: 0, bytes: text.as_bytes(), is_last: true }).lines)
}

pub(super) fn lines(lines: &[Line]) -> Markup {
    html! {
        @for line in lines {
            @for (pen, text) in line.runs() {
                @if pen == Pen::default() { (text) } @else { span style=(style(pen)) { (text) } }
            }
            @if !line.is_wrapped { "\n" }
        }
    }
}

fn style(pen: Pen) -> String {
    let mut style = String::new();
    let usual_ink = if pen.is_dim { "var(--ansi-8)" } else { "var(--ansi-7)" };
    let ink = pen.foreground.map_or(usual_ink.to_owned(), css_colour);
    let ground = pen.background.map(css_colour);
    match (pen.is_inverse, ground) {
        (true, ground) => {
            let ground = ground.as_deref().unwrap_or("var(--terminal)");
            style += &format!("color:{ground};background:{ink};");
        }
        // The named colours are light, so as a ground they are darkened.
        (false, Some(ground)) if matches!(pen.background, Some(Colour::Named(_))) => {
            style += &format!("color:{ink};background:color-mix(in srgb,{ground} 35%,#000);");
        }
        (false, Some(ground)) => style += &format!("color:{ink};background:{ground};"),
        (false, None) => style += &format!("color:{ink};"),
    }
    for (is_set, declaration) in [
        (pen.is_bold, "font-weight:bold;"),
        (pen.is_italic, "font-style:italic;"),
        (pen.is_underlined, "text-decoration:underline;"),
        (pen.is_struck, "text-decoration:line-through;"),
    ] {
        if is_set {
            style += declaration;
        }
    }
    style
}

fn css_colour(colour: Colour) -> String {
    match colour {
        Colour::Named(number) => format!("var(--ansi-{number})"),
        Colour::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}"),
    }
}
