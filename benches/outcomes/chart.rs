//! The picture: a panel for each client in each of the outage and the stall.

use std::path::Path;
use std::time::Duration;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use tower::BoxError;

use crate::Results;
use crate::scenario::Run;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const SECONDS: usize = 100;
/// The top of each panel, in events a second: four attempts for every call.
const CEILING: u32 = 800;

const WIDTH: u32 = 880;
const NAMES_WIDTH: u32 = 130;
const HEADER_HEIGHT: u32 = 62;
const PANEL_HEIGHT: u32 = 110;

const SUCCEEDED: RGBColor = RGBColor(158, 213, 190);
const FAILED: RGBColor = RGBColor(226, 106, 74);
const LOAD: RGBColor = RGBColor(28, 42, 74);
const DOWN: RGBColor = RGBColor(234, 234, 238);
const AXIS: RGBColor = RGBColor(110, 110, 120);

pub fn draw(results: &[Results], path: &Path) -> Result<(), BoxError> {
    // A variant of a client, named after a comma, is for the table only.
    let clients: Vec<_> = results
        .iter()
        .filter(|client| !client.name.contains(','))
        .collect();
    let height = HEADER_HEIGHT + PANEL_HEIGHT * clients.len() as u32 + 6;
    let root = SVGBackend::new(path, (WIDTH, height)).into_drawing_area();
    root.fill(&WHITE)?;
    let (header, body) = root.split_vertically(HEADER_HEIGHT);
    draw_header(&header)?;

    for (client, row) in clients.iter().zip(body.split_evenly((clients.len(), 1))) {
        let (name, panels) = row.split_horizontally(NAMES_WIDTH);
        write(&name, client.name, (12, PANEL_HEIGHT as i32 / 2), 17)?;
        for (run, panel) in [&client.outage, &client.stall]
            .into_iter()
            .zip(panels.split_evenly((1, 2)))
        {
            draw_panel(&panel, run)?;
        }
    }
    Ok(root.present()?)
}

fn draw_header(area: &Area) -> Result<(), BoxError> {
    let keys = [
        (12, SUCCEEDED, 6, "calls that succeed"),
        (165, FAILED, 6, "calls that fail"),
        (288, LOAD, 1, "requests that reach the upstream"),
        (535, DOWN, 6, "upstream down"),
    ];
    for (x, color, half_height, text) in keys {
        area.draw(&Rectangle::new(
            [(x, 18 - half_height), (x + 16, 18 + half_height)],
            color.filled(),
        ))?;
        write(area, text, (x + 22, 18), 15)?;
    }
    write(area, "(all per second)", (680, 18), 15)?;

    let (left, panel_width) = (NAMES_WIDTH as i32 + 34, (WIDTH - NAMES_WIDTH) as i32 / 2);
    write(area, "Outage: every answer is 503 for 32 s", (left, 50), 17)?;
    write(
        area,
        "Stall: requests pile up for 10 s",
        (left + panel_width, 50),
        17,
    )
}

fn draw_panel(area: &Area, run: &Run) -> Result<(), BoxError> {
    let mut chart = ChartBuilder::on(area)
        .margin_top(8)
        .margin_right(20)
        .x_label_area_size(20)
        .y_label_area_size(34)
        .build_cartesian_2d(0..SECONDS, 0..CEILING)?;

    let down = run.downtime();
    let corners = [
        (down.start.as_secs() as usize, 0),
        (down.end.as_secs() as usize, CEILING),
    ];
    chart.draw_series([Rectangle::new(corners, DOWN.filled())])?;

    let succeeded = run.calls.iter().filter(|call| call.succeeded);
    let offered = steps(run.calls.iter().map(|call| call.began));
    for (outline, color) in [
        (offered, FAILED),
        (steps(succeeded.map(|call| call.began)), SUCCEEDED),
    ] {
        chart.draw_series([Polygon::new(
            [outline, vec![(SECONDS, 0), (0, 0)]].concat(),
            color,
        )])?;
    }
    chart
        .configure_mesh()
        .disable_mesh()
        .axis_style(AXIS)
        .label_style(("sans-serif", 13).into_font().color(&AXIS))
        .set_all_tick_mark_size(3)
        .x_labels(6)
        .x_label_formatter(&|second| format!("{second} s"))
        .y_labels(5)
        .draw()?;
    let load = steps(run.requests.iter().map(|request| request.at));
    chart.draw_series([PathElement::new(load, LOAD.stroke_width(2))])?;
    Ok(())
}

/// The outline of a count for each second, with equal seconds joined to keep the file small.
fn steps(times: impl Iterator<Item = Duration>) -> Vec<(usize, u32)> {
    let mut counts = [0_u32; SECONDS];
    for second in times
        .map(|time| time.as_secs() as usize)
        .filter(|&second| second < SECONDS)
    {
        counts[second] += 1;
    }
    // A pixel is about ten events high, so finer steps would only show as noise.
    let levels = counts.map(|count| ((count + 5) / 10 * 10).min(CEILING));
    let mut second = 0;
    let step = |equal: &[u32]| {
        second += equal.len();
        [(second - equal.len(), equal[0]), (second, equal[0])]
    };
    levels.chunk_by(PartialEq::eq).flat_map(step).collect()
}

fn write(area: &Area, text: &str, at: (i32, i32), size: u32) -> Result<(), BoxError> {
    let style = ("sans-serif", size)
        .into_font()
        .color(&LOAD)
        .pos(Pos::new(HPos::Left, VPos::Center));
    Ok(area.draw_text(text, &style, at)?)
}
