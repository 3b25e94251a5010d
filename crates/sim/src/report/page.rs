//! The page: a table of the summaries, and then the plots.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::outcome::Outcome;
use crate::report::plot::{Style, colour, plot};
use crate::report::series::{self, TimeAxis};

const STYLE: &str = "\
    :root{color-scheme:light dark}\
    body{font:15px system-ui;max-width:56rem;margin:2rem auto;padding:0 1rem}\
    td,th{padding:.2rem .8rem;text-align:right}\
    td:first-child{text-align:left}\
    svg{width:100%;font-size:12px;fill:currentColor}";

const COLUMNS: [&str; 6] =
    ["", "Jobs", "Mean wait (s)", "Longest wait (s)", "Bounded slowdown", "Utilisation"];

/// The HTML of a page on which each of `outcomes` has a colour of its own.
pub fn report(title: &str, outcomes: &[Outcome]) -> String {
    let time = TimeAxis::covering(outcomes);
    let days = time.labels_in_days();
    let sizes = series::size_classes(outcomes);
    let users = series::busiest_users(outcomes);

    let for_each_run =
        |values: &dyn Fn(&Outcome) -> Vec<f64>| outcomes.iter().map(values).collect::<Vec<_>>();
    let utilisation = for_each_run(&|run| series::utilisation(run, &time));
    let queue = for_each_run(&|run| series::queue_length(run, &time));
    let wait_by_size = for_each_run(&|run| series::wait_by_size(run, &sizes));
    let work_by_user = for_each_run(&|run| series::work_by_user(run, &users));
    let wait_by_user = for_each_run(&|run| series::wait_by_user(run, &users));

    let page = html! {
        (DOCTYPE)
        meta charset="utf-8";
        meta name="viewport" content="width=device-width";
        title { (title) }
        style { (PreEscaped(STYLE)) }
        h1 { (title) }
        (summary_table(outcomes))
        (plot("Utilisation (% of CPUs), by day", &days, &utilisation, Style::Lines))
        (plot("Jobs waiting, by day", &days, &queue, Style::Lines))
        (plot("Mean wait (hours), by job size (CPUs, up to)", &sizes, &wait_by_size, Style::Bars))
        (plot("Share of the work (%), by user", &users, &work_by_user, Style::Bars))
        (plot("Mean wait (hours), by user", &users, &wait_by_user, Style::Bars))
    };
    page.into_string()
}

fn summary_table(outcomes: &[Outcome]) -> Markup {
    html! {
        table {
            tr { @for name in COLUMNS { th { (name) } } }
            @for (number, outcome) in outcomes.iter().enumerate() {
                @let summary = &outcome.summary;
                tr {
                    td { span style={ "color:" (colour(number)) } { "■ " } (summary.name) }
                    td { (summary.jobs) }
                    td { (format!("{:.1}", summary.mean_wait_s)) }
                    td { (format!("{:.1}", summary.max_wait_s)) }
                    td { (format!("{:.1}", summary.mean_bounded_slowdown)) }
                    td { (format!("{:.1}%", 100.0 * summary.utilization)) }
                }
            }
        }
    }
}
