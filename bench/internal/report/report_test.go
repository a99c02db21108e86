package report

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTable(t *testing.T) {
	table := NewTable("name", ">time")
	table.Add("a|b\x1b", "1.00 µs")
	assert.Equal(t, "name     time\na|b   1.00 µs\n", table.String())
	assert.Equal(t, "| name | time |\n| --- | --: |\n| a\\|b  | 1.00 µs |\n", table.Markdown())
}

func TestChartKeepsTextAsText(t *testing.T) {
	for _, size := range []int{0, 1, 64} { // no point, and axes without extent
		chart := Chart{Caption: "<caption>"}
		chart.Add("ofi/<script>", "a & b", "µs", "</text>", size, 1)
		var svg strings.Builder
		require.NoError(t, chart.WriteSVG(&svg))
		require.NoError(t, xml.Unmarshal([]byte(svg.String()), new(struct{})))
		assert.NotContains(t, svg.String(), "<script>")
	}
}
