package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
)

// inert spells out, as \x1b or \u202e, whatever a terminal would obey or hide: control characters,
// bidirectional and other format characters, and bytes that are not UTF-8.
func inert(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && r != utf8.RuneError {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// say prints one line, in which others' text stays text.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, inert(fmt.Sprintf(format, args...)))
}

// sayLines is say for text whose line ends and indents are meant.
func sayLines(w io.Writer, text string) {
	for line := range strings.Lines(text) {
		say(w, "%s", strings.ReplaceAll(strings.TrimRight(line, "\r\n"), "\t", "  "))
	}
}

// A table aligns rows of inert cells.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = inert(cell)
	}
	fmt.Fprintln(t, strings.TrimRight(strings.Join(cells, "\t"), " "))
}

// printJSON prints one line. The escapes keep a terminal safe, and leave the value as it is.
func printJSON(w io.Writer, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var line []byte
	for _, r := range string(encoded) {
		if unicode.IsGraphic(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(line, '\n'))
	return err
}

// A format is the flag --json.
type format struct{ json bool }

func (f *format) register(command *cobra.Command, what string) {
	command.PersistentFlags().BoolVar(&f.json, "json", false, "print "+what)
}

// print prints a value as JSON, or else a line for people.
func (f *format) print(command *cobra.Command, value any, line string, args ...any) error {
	if f.json {
		return printJSON(command.OutOrStdout(), value)
	}
	_, err := fmt.Fprintln(command.OutOrStdout(), inert(fmt.Sprintf(line, args...)))
	return err
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && (isatty.IsTerminal(file.Fd()) || isatty.IsCygwinTerminal(file.Fd()))
}

func timestamp(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000Z") }

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
