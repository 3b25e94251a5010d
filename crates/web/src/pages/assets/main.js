// The one script that a page loads. Pages can be read, and their forms sent, without it.

import { guardForms } from "./forms.js";
import { TaskOutput } from "./output.js";
import { keepFresh } from "./refresh.js";
import { announceZone } from "./zone.js";

guardForms();
customElements.define("task-output", TaskOutput);
keepFresh(announceZone());
