// Streams one answer from the server into its message and its view.

import * as api from "./api.js";
import { notify } from "./dom.js";
import { Speedometer } from "./figures.js";

const DRAW_EVERY_MS = 100; // drawing each token would take processor time from the model

// Until it is complete, the message says so, since the page may be closed at any moment.
export const emptyAnswer = () => ({ role: "assistant", content: "", reasoning: "", ending: "Stopped" });

export const hasText = (answer) => Boolean(answer.content || answer.reasoning);

// Resolves to whether the answer came to its end.
export async function streamAnswer(request, answer, view, signal) {
  const speedometer = new Speedometer();
  let undrawn = emptyAnswer();
  const draw = () => {
    view.append(undrawn);
    undrawn = emptyAnswer();
    speedometer.show();
  };
  const timer = setInterval(draw, DRAW_EVERY_MS);
  try {
    for await (const chunk of api.chat(request, signal)) {
      speedometer.count(chunk);
      const { delta, finish_reason: reason } = chunk.choices[0] ?? {};
      for (const text of [answer, undrawn]) {
        text.content += delta?.content ?? "";
        text.reasoning += delta?.reasoning_content ?? "";
      }
      answer.model = chunk.model;
      if (reason) answer.ending = reason === "length" ? "Reached the token limit" : "";
    }
    return true;
  } catch (error) {
    if (!signal.aborted) notify(error.message);
    return false;
  } finally {
    clearInterval(timer);
    draw();
  }
}
