"""Tells retrieved prose, which a policy may shorten, from records, files and shell output, which it may not."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from pydantic import Field

from gistline.policies.conversation import Conversation, Result, Step, Tool
from gistline.policies.options import Options, Strings
from gistline.policies.text_cache import cached_by_text
from gistline.policies.upstream import Request


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORKSPACE_NAMES = _words(
    "bash shell sh terminal cmd command repl interpreter file files filesystem fs dir directory folder grep glob "
    "ripgrep cat ls git diff patch edit editor write replace create update delete skill skills sql codebase repo "
    "symbol symbols logs todo snapshot human followup clarify translate generate draft compose revise rewrite "
    "summarize summarise"
)
_SUBJECT_NAMES = _words(
    "python code db database record records user users customer customers order orders invoice invoices booking "
    "bookings reservation reservations transaction transactions"
)
"""These mean code or records, except beside a word for reading matter, as in `search_user_manual`."""
_READING_NAMES = _words("docs documentation manual manuals guide guides knowledge kb faq wiki")
_RUNNER_NAMES = _words("exec execute run agent subagent task ask")
"""These say nothing beside a word of retrieval, as in `run_search`."""
_TOOL_FINDER = re.compile(r"tool[_-]?search|tools$", re.IGNORECASE)
_PASSAGE_FINDER = re.compile(r"file_search|vector[_-]?(?:db|database)", re.IGNORECASE)
_SQL_VALUE = re.compile(r'"\s*(?:select\s[^"]*\bfrom\s|with\s+\w+\s+as\s*\(|match\s*\()', re.IGNORECASE)
_FILE_NAME = re.compile(r':\s*"(?:file:|(?!https?:)[^"/.]*\.(?:docx?|md|txt|pdf|rtf|odt)"|[/~.][^"]*\.\w{1,4}")')
_WORKSPACE_ARGUMENTS = _words("path paths file files filename filepath command cmd code script sql regex glob cwd")
_RETRIEVAL_NAMES = _words(
    "search searches websearch retrieve retriever retrieval rag browse browser web webpage website webfetch visit "
    "scrape crawl wiki wikipedia google bing duckduckgo tavily arxiv pubmed scholar news docs knowledge kb research "
    "document documents documentation"
)
_PUBLICATION_NAMES = _words("article articles paper papers passage passages")
QUERY_ARGUMENTS = _words("query queries q question keyword keywords topic term terms")
_RETRIEVAL_ARGUMENTS = QUERY_ARGUMENTS | {"url", "urls"}
_RETRIEVAL_DESCRIPTION = re.compile(r"\b(?:search|passages|web ?pages?|knowledge base|wikipedia)", re.IGNORECASE)

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ARGUMENT_NAME = re.compile(r'"(\w{1,40})"\s*:')
_DISPATCHED_TOOL = re.compile(r'"tool_?(?:name)?"\s*:\s*"([\w.-]+)"', re.IGNORECASE)

_SAMPLE = 3000
_MIN_PROSE_SHARE = 0.4
_MANY_LINKS = 4
_TOOL_DEFINITION = re.compile(r"input_?[sS]chema")
_NOT_TEXT = re.compile(r"https?://[^\s\"')\]]+")
_ESCAPED_CHARACTER = re.compile(r"\\+u([0-9a-fA-F]{4})")
_UNSPACED = "\u0e00-\u0e7f\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"
_WORD = r"""[^\s{}=<>_|]{1,24}+(?<!["'][:,])"""
_SENTENCE = re.compile(rf"(?<![^\s\"'>=:])(?:{_WORD} ){{5,}}+|[{_UNSPACED}][{_UNSPACED}0-9]{{11,}}+")
_LETTERS = re.compile(r"[^\W\d] [^\W\d]+ [^\W\d]|[^\x00-\x7f]{4}")
_CODE_LINE = re.compile(
    r"(?:^|\\n) *(?:def |class |import |return |const |func |#include|\}|@@ )|[;{]\\?\n", re.MULTILINE
)


class Selection(Options):
    """Which results a policy may touch."""

    include_tools: Strings = Field((), description="Tool names or globs whose results count as prose.")
    exclude_tools: Strings = Field((), description="Tool names or globs whose results are never touched.")
    min_chars: int = Field(600, ge=0, description="Shorter results are left alone.")

    def prose_by_step(self, request: Request, policy: str) -> dict[Step, list[Result]]:
        """The results that may be shortened. Why each of the others may not is noted for the audit."""
        prose: dict[Step, list[Result]] = {}
        for step in request.conversation.steps:
            for result in step.results:
                if reason := self.reason_to_leave(result, request.conversation):
                    request.note(policy, "kept", reason, result)
                else:
                    prose.setdefault(step, []).append(result)
        return prose

    def searcher(self, conversation: Conversation) -> Tool | None:
        """The first function that may return prose, as far as its definition tells."""
        for tool in conversation.functions:
            properties = tool.schema.get("properties")
            required = tool.schema.get("required") or properties or ()
            arguments = " ".join(f'"{name}":' for name in required) if isinstance(required, list | dict) else ""
            is_retrieval = _matches(tool.name, self.include_tools) or _is_retrieval(
                tool.name, arguments, tool.description[:300]
            )
            if is_retrieval and not _matches(tool.name, self.exclude_tools):
                return tool
        return None

    def fits(self, result: Result, conversation: Conversation) -> bool:
        return not self.reason_to_leave(result, conversation)

    def reason_to_leave(self, result: Result, conversation: Conversation) -> str:
        """Why the result must stay as it is; empty for retrieved prose."""
        name = result.call.name
        if result.has_media:
            return "has_media"
        if len(result.text) < max(self.min_chars, 1):
            return "small"
        if self.exclude_tools and _matches(name, self.exclude_tools):
            return "excluded_tool"
        if self.include_tools and _matches(name, self.include_tools):
            return ""
        description = next((tool.description for tool in conversation.tools if tool.name == name), "")
        if not _is_retrieval(name, result.call.arguments[:1000], description[:300]):
            return "not_retrieval"
        return "" if _reads_as_prose(result.text) else "not_prose"


def _matches(names: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for name in names.split() for pattern in patterns)


def name_words(name: str) -> set[str]:
    return {word.lower() for word in _NAME_WORD.findall(name)}


@lru_cache(maxsize=4096)
def _is_retrieval(name: str, arguments: str, description: str) -> bool:
    if dispatched := _DISPATCHED_TOOL.search(arguments):
        name = dispatched[1]  # a gateway that runs other tools by name
    words = name_words(_PASSAGE_FINDER.sub("search", name))
    argument_words = name_words(" ".join(_ARGUMENT_NAME.findall(arguments)))
    keys = ["_".join(_NAME_WORD.findall(key)).lower() for key in _ARGUMENT_NAME.findall(arguments)]
    last_words = {key.rpartition("_")[2] for key in keys if "_code" not in key and not key.startswith("include_")}
    if words & _WORKSPACE_NAMES or last_words & _WORKSPACE_ARGUMENTS:
        return False
    if words & _SUBJECT_NAMES and not words & _READING_NAMES:
        return False
    if _TOOL_FINDER.search(name) or _SQL_VALUE.search(arguments.replace("\\n", " ")):
        return False
    if _FILE_NAME.search(arguments) and not argument_words & QUERY_ARGUMENTS:
        return False
    if words & _RUNNER_NAMES and not words & _RETRIEVAL_NAMES:
        return False
    if words & _PUBLICATION_NAMES or argument_words & _RETRIEVAL_ARGUMENTS:
        return True
    is_record_lookup = "id" in argument_words
    return not is_record_lookup and bool(words & _RETRIEVAL_NAMES or _RETRIEVAL_DESCRIPTION.search(description))


def _sample(text: str) -> str:
    """Pages open with navigation, so long ones are judged by their middle too."""
    if len(text) <= _SAMPLE:
        return text
    third = _SAMPLE // 3
    return "\n".join(text[start : start + third] for start in (0, len(text) // 3, 2 * len(text) // 3))


@cached_by_text
def _reads_as_prose(result: str) -> bool:
    sample = _sample(result)
    if _TOOL_DEFINITION.search(sample):
        return False
    text, links = _NOT_TEXT.subn("", sample)
    needed = _MIN_PROSE_SHARE / 2 if links >= _MANY_LINKS else _MIN_PROSE_SHARE  # web hits come with much metadata
    if "\\u" in text:
        text = _ESCAPED_CHARACTER.sub(lambda escape: chr(int(escape[1], 16)), text)
    in_sentences = sum(len(run) for run in _SENTENCE.findall(text) if _LETTERS.search(run))
    return in_sentences >= needed * len(text) and len(_CODE_LINE.findall(text)) < 8 + text.count('": ')
