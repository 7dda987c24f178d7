package console_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/relay/relay/internal/testkit"
)

const patience = 90 * time.Second

// A browser is one tab of headless Chromium. An uncaught exception or a breach of the page's policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(t *testing.T) browser {
	// chromedp adds --no-sandbox when it runs as root, and only then.
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testkit.Need(t, "chromium", "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1400, 1000),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.StartTimeout(patience), chromedp.WSURLReadTimeout(patience))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stop()
		watching.Wait()
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	messages := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" {
				t.Errorf("the browser says %s (%s:%d)", m, m.URL, m.Line+1)
			}
		}
	})
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%v; the page says:\n%s", err, b.text("body"))
	}
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](script))
	if err != nil {
		b.t.Fatalf("%s: %v", script, err)
	}
	return value
}

func (b browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ''`, selector))
}

// reads waits until an element's text holds the parts, in that order.
func (b browser) reads(selector string, parts ...string) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	if testkit.Await(ctx, func() bool { return holdsInOrder(b.text(selector), parts) }) != nil {
		b.t.Fatalf("%s never read %q; the page says:\n%s", selector, parts, b.text("body"))
	}
}

func holdsInOrder(text string, parts []string) bool {
	found := true
	for i := 0; found && i < len(parts); i++ {
		_, text, found = strings.Cut(text, parts[i])
	}
	return found
}

// press works a control by keyboard: it puts the focus on the first within scope whose text or label is name, and presses Enter or Space.
func (b browser) press(scope, name string) {
	b.t.Helper()
	script := fmt.Sprintf(`(() => {
		const control = [...document.querySelectorAll(%q + ' :is(a, button, input)')].find((c) => (c.ariaLabel ?? c.innerText.split('\n')[0]) === %q);
		control?.focus();
		return control === document.activeElement ? control.type : 'absent';
	})()`, scope, name)
	switch evaluate[string](b, script) {
	case "absent":
		b.t.Fatalf("%s has no control %q; the page says:\n%s", scope, name, b.text("body"))
	case "checkbox":
		b.do(chromedp.KeyEvent(" "))
	default:
		b.do(chromedp.KeyEvent(kb.Enter))
	}
}

// enter types a line wherever the focus is.
func (b browser) enter(line string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(line + kb.Enter))
}

// find uses the shortcut to the search box. Unlike a keyboard, chromedp types the slash even when the page has taken the key.
func (b browser) find(id string) {
	b.t.Helper()
	b.enter("/" + kb.Backspace + id)
}
