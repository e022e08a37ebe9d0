//! Markdown tables that also line up in a terminal.

pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<'a>(header: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            rows: vec![header.into_iter().map(String::from).collect()],
        }
    }

    pub fn row(&mut self, label: &str, cells: impl IntoIterator<Item = String>) {
        self.rows
            .push([label.to_owned()].into_iter().chain(cells).collect());
    }

    pub fn print(mut self, title: &str) {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).fold(3, usize::max)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        self.rows
            .insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());

        println!("\n### {title}\n");
        for row in &self.rows {
            for (column, width) in widths.iter().enumerate() {
                print!("| {:width$} ", row.get(column).map_or("", String::as_str));
            }
            println!("|");
        }
    }
}
