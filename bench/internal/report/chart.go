package report

import (
	"fmt"
	"image/color"
	"io"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/weft/weft/bench/internal/units"
)

// A Chart is a grid of panels, whose logarithmic axes plot a figure against size.
type Chart struct {
	Caption string
	panels  []*panel
	rows    []string
	columns []string
	series  []string
}

type panel struct {
	row, column, unit string
	points            map[string]plotter.XYs // by series
}

// The colours are Okabe and Ito's, which the colour-blind can tell apart.
var (
	colours = []color.RGBA{{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}, {230, 159, 0, 255}, {86, 180, 233, 255}, {0, 0, 0, 255}}
	glyphs  = []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}, draw.CrossGlyph{}, draw.RingGlyph{}, draw.SquareGlyph{}}
)

const (
	panelWidth, panelHeight = 290, 215
	footHeight              = 46
	legendPitch             = 105
)

// Add adds a point. Rows, columns and series stand in the order of their first mention, and the first series is bold.
func (c *Chart) Add(row, column, unit, series string, size int, value float64) {
	if size <= 0 || !(value > 0) {
		return
	}
	mention := func(names *[]string, name string) {
		if !slices.Contains(*names, name) {
			*names = append(*names, name)
		}
	}
	mention(&c.rows, row)
	mention(&c.columns, column)
	mention(&c.series, series)
	at := slices.IndexFunc(c.panels, func(p *panel) bool { return p.row == row && p.column == column })
	if at < 0 {
		at, c.panels = len(c.panels), append(c.panels, &panel{row, column, unit, map[string]plotter.XYs{}})
	}
	points := c.panels[at].points
	points[series] = append(points[series], plotter.XY{X: float64(size), Y: value})
}

// WriteSVG draws the chart.
func (c *Chart) WriteSVG(w io.Writer) error {
	width := vg.Length(max(len(c.columns)*panelWidth, (len(c.series)+1)*legendPitch, 2*panelWidth))
	svg := vgsvg.New(width, vg.Length(len(c.rows)*panelHeight+footHeight))
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	tiles := draw.Tiles{Rows: len(c.rows), Cols: len(c.columns), PadX: 14, PadY: 14, PadTop: 8, PadLeft: 8, PadRight: 12, PadBottom: footHeight}
	for _, p := range c.panels {
		c.plot(p).Draw(tiles.At(page, slices.Index(c.columns, p.column), slices.Index(c.rows, p.row)))
	}
	for i, name := range c.series {
		at := vg.Point{X: width/2 + legendPitch*(vg.Length(i)-vg.Length(len(c.series))/2), Y: 30}
		line, glyph := style(i)
		page.StrokeLine2(line, at.X, at.Y, at.X+22, at.Y)
		page.DrawGlyph(glyph, at.Add(vg.Point{X: 11}))
		page.FillText(label(10, draw.XLeft), at.Add(vg.Point{X: 27}), Plain(name))
	}
	page.FillText(label(8, draw.XCenter), vg.Point{X: width / 2, Y: 11}, Plain(c.Caption))
	_, err := svg.WriteTo(w)
	return err
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func label(size vg.Length, align text.XAlignment) text.Style {
	return text.Style{Color: color.Black, Font: sans(size), XAlign: align, YAlign: draw.YCenter, Handler: plot.DefaultTextHandler}
}

func style(series int) (draw.LineStyle, draw.GlyphStyle) {
	line := draw.LineStyle{Color: colours[series%len(colours)], Width: 1}
	if series == 0 {
		line.Width = 2.2
	}
	return line, draw.GlyphStyle{Color: line.Color, Radius: 2.4, Shape: glyphs[series%len(glyphs)]}
}

func (c *Chart) plot(p *panel) *plot.Plot {
	plotted := plot.New()
	plotted.Title.Text, plotted.Title.TextStyle.Font = Plain(p.row+": "+p.column+" in "+p.unit), sans(11)
	plotted.Title.Padding = 5
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 228}, color.Gray{Y: 228}
	plotted.Add(grid)
	for i, name := range slices.Backward(c.series) { // the first on top
		if points := p.points[name]; len(points) > 0 {
			slices.SortFunc(points, func(a, b plotter.XY) int { return int(a.X - b.X) })
			line, glyph := style(i)
			plotted.Add(&plotter.Line{XYs: points, LineStyle: line}, &plotter.Scatter{XYs: points, GlyphStyle: glyph})
		}
	}
	logarithmic(&plotted.X, 1.5, 16, 4, func(v float64) string { return units.Size(int(v)) })
	logarithmic(&plotted.Y, 1.3, 10, 1, func(v float64) string { return fmt.Sprintf("%.6g", v) })
	return plotted
}

// logarithmic leaves a margin around the data, and puts ticks at the powers of base times first.
func logarithmic(axis *plot.Axis, margin, base, first float64, format func(float64) string) {
	axis.Min, axis.Max = axis.Min/margin, axis.Max*margin
	if axis.Max < axis.Min*base { // room for at least one tick
		axis.Min, axis.Max = axis.Min/math.Sqrt(base), axis.Max*math.Sqrt(base)
	}
	var ticks plot.ConstantTicks
	for power := -8.0; first*math.Pow(base, power) <= axis.Max; power++ {
		if v := first * math.Pow(base, power); v >= axis.Min {
			ticks = append(ticks, plot.Tick{Value: v, Label: format(v)})
		}
	}
	axis.Scale, axis.Tick.Marker, axis.Tick.Label.Font, axis.Padding = plot.LogScale{}, ticks, sans(8), 0
}
