// Drives the console in Chromium as an operator would, and prints what it saw as one JSON object.
// Arguments: the console's link, and a folder for screenshots.

import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const [link, screenshots] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
page.setDefaultTimeout(90_000);
const seen = { origins: [], errors: [], dialogs: [] };
page.on("request", (request) => seen.origins.push(new URL(request.url()).origin));
page.on("pageerror", (error) => seen.errors.push(error.message));
page.on("dialog", (dialog) => {
  seen.dialogs.push(dialog.message());
  dialog.accept();
});

await page.goto(link.split("#")[0]);
await page.getByRole("heading", { name: "Token needed" }).waitFor();
await page.goto(link);

const line = page.locator("#events-chart .line").first();
seen.chart = [];
while (seen.chart.length < 3) {
  const shape = await line.getAttribute("d");
  const rate = await page.locator("#events-chart b").first().textContent();
  if (rate !== "0" && !seen.chart.includes(shape)) seen.chart.push(shape);
  await page.waitForTimeout(300);
}
seen.address = page.url();

await page.getByRole("button", { name: "Capture" }).click();
seen.captured = await page.locator("#captured pre").first().textContent();
seen.deadLetter = await page.locator("#letters pre").first().textContent();
seen.injected = await page.locator("main img, main script, main i").count();

await page.getByLabel("machineId").fill('pump "7"');
await page.getByLabel("temperature").fill("warm");
seen.refusal = await page.locator("#preview .failure", { hasText: "number" }).textContent();
await page.getByLabel("temperature").fill("62.5");
seen.preview = await page.locator("#preview pre").textContent();

seen.stalled = await page.locator("#partitions tr", { has: page.locator(".stalled") }).locator("td").first().textContent();
seen.health = await page.locator("#health").textContent();
seen.logged = await page.locator("#logs li", { hasText: "stalled" }).count();

await page.screenshot({ path: `${screenshots}/wide.png`, fullPage: true });
await page.setViewportSize({ width: 390, height: 800 });
await page.screenshot({ path: `${screenshots}/narrow.png`, fullPage: true });
seen.overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);

await page.getByRole("button", { name: "Roll back" }).click();
await page.locator("#changes li", { hasText: "rolled back" }).waitFor();
seen.running = await page.locator("#versions code").first().textContent();

await browser.close();
console.log(JSON.stringify({ ...seen, origins: [...new Set(seen.origins)] }));
