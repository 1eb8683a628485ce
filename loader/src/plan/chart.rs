//! Predicted time against size as an SVG: a panel for each collective, and a line for each algorithm.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use warpshim_plan::{Algorithm, Forecast};

use super::Plan;
use super::units::{size, time};

const PANEL_PIXELS: (u32, u32) = (560, 530);
const FONT: &str = "sans-serif";
const NOTE: &str =
    "Each line is an algorithm at its best radix. Dots mark the choice, with its radix.";

/// Okabe and Ito's colours, which the colour-blind can tell apart.
fn colour(algorithm: Algorithm) -> RGBColor {
    match algorithm {
        Algorithm::Ring | Algorithm::Direct => RGBColor(119, 119, 119),
        Algorithm::KRing => RGBColor(230, 159, 0),
        Algorithm::Bruck => RGBColor(86, 180, 233),
        Algorithm::Multiplying => RGBColor(0, 158, 115),
        Algorithm::Permuted => RGBColor(0, 114, 178),
        Algorithm::ScatterGather => RGBColor(213, 94, 0),
        Algorithm::Hierarchical => RGBColor(204, 121, 167),
    }
}

pub fn draw(plan: &Plan) -> Result<String> {
    let (mut svg, panels, (width, height)) = (String::new(), plan.forecasts.len(), PANEL_PIXELS);
    {
        let page = SVGBackend::with_string(&mut svg, (width * panels as u32, height));
        let page = page.into_drawing_area();
        page.fill(&WHITE)?;
        let body = page.margin(8, 0, 0, 0).titled(&plan.title, (FONT, 20))?;
        let body = body.titled(NOTE, (FONT, 15))?;
        for (panel, forecasts) in body.split_evenly((1, panels)).iter().zip(&plan.forecasts) {
            draw_panel(panel, plan, forecasts)?;
        }
        page.present()?;
    }
    Ok(with_tooltips(&svg, plan))
}

/// Both axes are logarithmic.
fn draw_panel(
    panel: &DrawingArea<SVGBackend, Shift>,
    plan: &Plan,
    forecasts: &[Forecast],
) -> Result<()> {
    let bytes = |forecast: &Forecast| plan.output_bytes(forecast) as f64;
    // An algorithm has no point at a size where none of its radices is a candidate.
    let curve = |algorithm| {
        Vec::from_iter(forecasts.iter().filter_map(|forecast| {
            let best = forecast.best_of(|method| method.algorithm == algorithm)?;
            Some((bytes(forecast), best.microseconds))
        }))
    };
    let (first, last) = (&forecasts[0], &forecasts[forecasts.len() - 1]);
    let algorithms = first.collective.algorithms();
    let times = || algorithms.iter().flat_map(|&algorithm| curve(algorithm)).map(|(_, time)| time);
    let (least, most) = (times().fold(f64::INFINITY, f64::min), times().fold(0.0, f64::max));

    let sizes = (bytes(first) / 1.5..bytes(last) * 1.5).log_scale();
    let ticks = (10..=30).step_by(5).map(|power| 2f64.powi(power));
    let ticks = ticks.filter(|tick| (bytes(first)..=bytes(last)).contains(tick));
    let mut chart = ChartBuilder::on(panel)
        .caption(first.collective.name(), (FONT, 18, FontStyle::Bold))
        .margin(12)
        .margin_right(20)
        .x_label_area_size(48)
        .y_label_area_size(60)
        // The margin below the fastest time leaves room for the radices.
        .build_cartesian_2d(
            sizes.with_key_points(ticks.collect()),
            (least / 2.0..most * 1.5).log_scale(),
        )?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style((FONT, 15))
        .x_desc("size of the output")
        .x_label_formatter(&|&bytes| size(bytes as usize))
        .y_label_formatter(&|&microseconds| time(microseconds))
        .draw()?;

    for &algorithm in algorithms.iter().filter(|&&algorithm| !curve(algorithm).is_empty()) {
        let style = colour(algorithm).stroke_width(2);
        chart
            .draw_series(LineSeries::new(curve(algorithm), style))?
            .label(algorithm.name())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart.draw_series(forecasts.iter().map(|forecast| {
        let best = forecast.best();
        let radix = match best.method.algorithm {
            Algorithm::Ring => String::new(),
            _ => best.method.radix.to_string(),
        };
        EmptyElement::at((bytes(forecast), best.microseconds))
            + Circle::new((0, 0), 4, colour(best.method.algorithm).filled())
            + Text::new(radix, (-2, 9), (FONT, 13))
    }))?;
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE.mix(0.6))
        .label_font((FONT, 15));
    Ok(legend.draw()?)
}

/// Gives each dot a tooltip, which `plotters` cannot. The dots are the only circles, each on a line of
/// its own and in the order of the forecasts. No user's text is in a tooltip, so none needs escaping.
fn with_tooltips(svg: &str, plan: &Plan) -> String {
    let mut forecasts = plan.forecasts.iter().flatten();
    let mut with_tooltip = |line: &str| {
        let dot = line.strip_suffix("/>").filter(|tag| tag.starts_with("<circle"))?;
        let forecast = forecasts.next()?;
        let (size, best) = (size(plan.output_bytes(forecast)), forecast.best());
        let time = time(best.microseconds);
        Some(format!("{dot}><title>{size}: {}, {time}</title></circle>", best.method))
    };
    svg.lines().map(|line| with_tooltip(line).unwrap_or_else(|| line.into()) + "\n").collect()
}
